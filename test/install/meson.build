shared_library('other-release', 'other_release.cpp')
