/* One planted bug for each sanitizer, chosen by the argument. With none, the program is clean.
 * It is valid as C and as C++. */
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PLANTED static __attribute__((noinline)) void

static volatile int number = INT_MAX, zero, shared;
static char *volatile bytes;
static int written;

PLANTED planted_address(void) {
  bytes = (char *)malloc(8);
  ((volatile char *)bytes)[8 + zero] = 1;
  free(bytes);
}

PLANTED planted_leak(void) {
  for (volatile int i = 0; i < 16; i = i + 1) bytes = (char *)malloc(32);
  bytes = NULL;
}

/* Several kinds, since a lane may switch some checks off. */
PLANTED planted_undefined(void) {
  volatile int few[2] = {0, 0};
  shared = number + 1;
  shared = 1 << (32 + zero);
  shared = __builtin_clz(zero);
  bytes = (char *)&few[3 + zero];
}

PLANTED planted_memory(void) {
  bytes = (char *)malloc(8);
  if (((volatile char *)bytes)[1]) puts("set");
  free(bytes);
}

static void *planted_writer(void *unused) {
  shared = 1;
  __atomic_store_n(&written, 1, __ATOMIC_RELAXED);
  return unused;
}

/* The relaxed flag orders the two writes, but does not synchronise them. */
PLANTED planted_thread(int race) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, planted_writer, NULL) != 0) exit(2);
  while (race && !__atomic_load_n(&written, __ATOMIC_RELAXED)) {
  }
  if (race) shared = 2;
  pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
  const char *bug = argc > 1 ? argv[1] : "";
  if (!strcmp(bug, "address")) planted_address();
  if (!strcmp(bug, "leak")) planted_leak();
  if (!strcmp(bug, "undefined")) planted_undefined();
  if (!strcmp(bug, "memory")) planted_memory();
  planted_thread(!strcmp(bug, "thread"));
  return 0;
}
