// Points before atomic operations, which TSan turns into calls.
//
// Clang links the callees into the executable as strong symbols, so they cannot be replaced.
// Each executable and shared library reroutes its own calls here with --wrap instead.

#include <stdint.h>

#ifdef LANES_SHARED_LIBRARY
// Weak, so that the library also loads into a host that lanes did not link.
extern _Atomic int lanes_perturb_active __attribute__((weak));
extern void lanes_perturb_atomic(const void *frame, enum lanes_kind kind, const void *at)
    __attribute__((weak));
#define ACTIVE (&lanes_perturb_active && lanes_perturb_active)
#define WRAPPER __attribute__((weak, visibility("hidden")))
#else
#define ACTIVE lanes_perturb_active
#define WRAPPER __attribute__((weak, visibility("default")))
#endif

// TSan takes the user's line from its return address, so the real call must be a tail call.
// lld wraps only the symbols that some object names, hence the .globl.
#define ATOMIC(kind, result, name, parameters, arguments)                   \
  __asm__(".globl __tsan_" #name);                                          \
  result __real___tsan_##name parameters;                                   \
  WRAPPER result __wrap___tsan_##name parameters {                          \
    if (__builtin_expect(ACTIVE, 0))                                        \
      lanes_perturb_atomic(__builtin_frame_address(0), kind, at);           \
    return __real___tsan_##name arguments;                                  \
  }

#define LOAD(T, name) ATOMIC(BEFORE_LOAD, T, name, (void *at, int order), (at, order))
#define UPDATE(result, T, name) \
  ATOMIC(BEFORE, result, name, (void *at, T value, int order), (at, value, order))
#define COMPARE(result, Expected, T, name)                                                \
  ATOMIC(BEFORE_COMPARE, result, name,                                                    \
         (void *at, Expected expected, T value, int order, int failure),                  \
         (at, expected, value, order, failure))

#define ATOMICS(bits, T)                                          \
  LOAD(T, atomic##bits##_load)                                    \
  UPDATE(void, T, atomic##bits##_store)                           \
  UPDATE(T, T, atomic##bits##_exchange)                           \
  UPDATE(T, T, atomic##bits##_fetch_add)                          \
  UPDATE(T, T, atomic##bits##_fetch_sub)                          \
  UPDATE(T, T, atomic##bits##_fetch_and)                          \
  UPDATE(T, T, atomic##bits##_fetch_or)                           \
  UPDATE(T, T, atomic##bits##_fetch_xor)                          \
  COMPARE(int, void *, T, atomic##bits##_compare_exchange_strong) \
  COMPARE(int, void *, T, atomic##bits##_compare_exchange_weak)   \
  COMPARE(T, T, T, atomic##bits##_compare_exchange_val)

ATOMICS(8, uint8_t)
ATOMICS(16, uint16_t)
ATOMICS(32, uint32_t)
ATOMICS(64, uint64_t)
ATOMICS(128, __uint128_t)
