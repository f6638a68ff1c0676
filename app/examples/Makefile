# Builds the examples against an installed mlxq. `make check` runs the test, and `make greet`
# builds the message library's example.

MLXQ ?= mlxq
CXXFLAGS ?= -O2 -Wall
override CXXFLAGS += -std=c++17 $(shell pkg-config --cflags mlxq mlxq-sim)
LDLIBS += $(shell pkg-config --libs mlxq mlxq-sim)

all: forwarder reflector_test

greet: override CXXFLAGS += -std=c++20 $(shell pkg-config --cflags mlxq-msg)
greet: LDLIBS = $(shell pkg-config --libs mlxq-msg)

check: reflector_test
	"$(MLXQ)" sim --stepped -- ./reflector_test -d "$$("$(MLXQ)" plugin)" \
	    --no-huge -m 128 --no-shconf --no-telemetry -a 3b:00.0

clean:
	$(RM) forwarder greet reflector_test

.PHONY: all check clean
