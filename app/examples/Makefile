# Builds the examples against an installed mlxq. `make check` runs the test, and `make greet`
# builds the message library's example. `make l3fwd` builds DPDK's router for l3fwd-ci, from the
# sources in the dpdk-doc package.

MLXQ ?= mlxq
CXXFLAGS ?= -O2 -Wall
override CXXFLAGS += -std=c++17 $(shell pkg-config --cflags mlxq mlxq-sim)
LDLIBS += $(shell pkg-config --libs mlxq mlxq-sim)

all: forwarder reflector_test

greet: override CXXFLAGS += -std=c++20 $(shell pkg-config --cflags mlxq-msg)
greet: LDLIBS = $(shell pkg-config --libs mlxq-msg)

DPDK_EXAMPLES ?= $(shell pkg-config --variable=prefix libdpdk)/share/dpdk/examples
VECTOR_CODE = $(if $(filter aarch64,$(shell uname -m)),neon,sse)

# Other sources include the route parsers.
l3fwd:
	$(CC) -O3 -DALLOW_EXPERIMENTAL_API -I"$(DPDK_EXAMPLES)/common" \
	    -I"$(DPDK_EXAMPLES)/common/$(VECTOR_CODE)" "$(DPDK_EXAMPLES)"/l3fwd/main.c \
	    "$(DPDK_EXAMPLES)"/l3fwd/l3fwd*.c \
	    $(shell pkg-config --cflags --libs libdpdk) -o $@

check: reflector_test
	"$(MLXQ)" sim --stepped -- ./reflector_test -d "$$("$(MLXQ)" plugin)" \
	    --no-huge -m 128 --no-shconf --no-telemetry -a 3b:00.0

clean:
	$(RM) forwarder greet l3fwd reflector_test out0.pcap out1.pcap

.PHONY: all check clean
