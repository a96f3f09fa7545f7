// Perturbs thread schedules when LANES_SEED is set.
//
// The executable defines the pthread functions, so calls from every library arrive here first.
// Each tells the scheduler what is about to happen, and goes on to the sanitizer's interceptor.
// That last step is a tail call: TSan takes the user's frame from its return address, and also
// decides by it whether the caller is a library that it was told to ignore.

enum lanes_kind { BEFORE, BEFORE_LOAD, BEFORE_COMPARE, BEFORE_TRY, AFTER, START };

#ifndef LANES_SHARED_LIBRARY

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <semaphore.h>
#include <stdlib.h>

#include "lanes_perturb_schedule.h"

#ifdef __clang__
// Strong, to replace the static runtime's weak definitions. A project's own come earlier in
// the link, and win through --allow-multiple-definition.
#define EXPORT __attribute__((visibility("default")))
#else
#define EXPORT __attribute__((weak, visibility("default")))
#endif

#define FRAME __builtin_frame_address(0)

// For the few calls that are not tail calls, ENTER and LEAVE put the user's frame back.
#ifdef LANES_TSAN
void __tsan_func_entry(void *caller);
void __tsan_func_exit(void);
#define ENTER() __tsan_func_entry(__builtin_return_address(0))
#define LEAVE() __tsan_func_exit()
enum { TSAN = true };
#else
#define ENTER()
#define LEAVE()
enum { TSAN = false };
#endif

extern void lanes_note_thread(void) __attribute__((weak));
extern const char __ehdr_start[] __attribute__((weak, visibility("hidden")));
extern const char etext[] __attribute__((weak));
extern void *__libc_stack_end;

EXPORT _Atomic int lanes_perturb_active;
static uint64_t lanes_seed;
static pthread_key_t lanes_exit_key;

// The functions behind ours: the sanitizer's interceptor, or else the next definition.

#define ALWAYS_INTERCEPTED(X)                                                                  \
  X(pthread_create) X(pthread_join) X(pthread_barrier_wait) X(pthread_spin_lock)               \
  X(pthread_mutex_lock) X(pthread_mutex_trylock) X(pthread_mutex_timedlock)                    \
  X(pthread_mutex_unlock) X(pthread_rwlock_rdlock) X(pthread_rwlock_wrlock)                    \
  X(pthread_rwlock_tryrdlock) X(pthread_rwlock_trywrlock) X(pthread_rwlock_unlock)             \
  X(pthread_cond_wait) X(pthread_cond_timedwait) X(pthread_cond_signal)                        \
  X(pthread_cond_broadcast) X(sem_wait) X(sem_trywait) X(sem_timedwait) X(sem_post)
#if __GLIBC_PREREQ(2, 30)
#define INTERCEPTED(X) ALWAYS_INTERCEPTED(X) X(pthread_cond_clockwait)
#else
#define INTERCEPTED(X) ALWAYS_INTERCEPTED(X)
#endif

#define DECLARE(name)                                   \
  void __interceptor_##name(void) __attribute__((weak)); \
  static void *lanes_real_##name;
INTERCEPTED(DECLARE)

static __attribute__((noinline, cold)) void *lanes_find(void **real, void (*interceptor)(void),
                                                        const char *name) {
  if (interceptor) return *real = (void *)interceptor;
  int saved = errno;
  void *next = dlsym(RTLD_NEXT, name);
#if defined __x86_64__ && !__GLIBC_PREREQ(2, 36)
  // This dlsym picks the oldest version, which for condition variables has another layout.
  void *current = dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
  if (current && next == dlvsym(RTLD_NEXT, name, "GLIBC_2.2.5")) next = current;
  dlerror();
#endif
  errno = saved;
  return *real = next;
}

#define FIND(name) lanes_find(&lanes_real_##name, __interceptor_##name, #name)
#define REAL(name) ((__typeof__(&name))(lanes_real_##name ?: FIND(name)))

static void lanes_read_seed(void) {
  const char *digit = getenv("LANES_SEED");
  uint64_t seed = 0;
  while (digit && *digit >= '0' && *digit <= '9') seed = seed * 10 + (uint64_t)(*digit++ - '0');
  if (seed && !*digit) lanes_seed = seed;
}

// Early, since a test may clear its environment, and dlsym is unsafe in a signal handler.
// A library's constructor can be earlier still, so neither job is done only here.
static __attribute__((constructor(101))) void lanes_prepare(void) {
  lanes_read_seed();
#define RESOLVE(name) (void)REAL(name);
  INTERCEPTED(RESOLVE)
}

// Threads.

static void lanes_adopt(struct lanes_thread *self, uintptr_t stack_low, uintptr_t stack_high) {
  self->stack_low = stack_low;
  self->stack_high = stack_high;
  self->tid = (int)syscall(SYS_gettid);
  self->handle = lanes_key((void *)pthread_self());
  self->state = RUNNING;
  pthread_setspecific(lanes_exit_key, self);
  lanes_self = self;
}

static void lanes_thread_exit(void *thread) {
  lanes_self = NULL;
  ((struct lanes_thread *)thread)->state = FREE;
  lanes_dispatch();
}

static void lanes_after_fork(void) {
  EACH_THREAD(t) if (t != lanes_self) t->state = FREE;
  lanes_parked = 0;
  if (lanes_self) lanes_self->tid = (int)syscall(SYS_gettid);
}

// Until its first thread, a process has no schedule to perturb.
static __attribute__((noinline)) void lanes_first_thread(void) {
  int saved = errno;
  if (lanes_note_thread) lanes_note_thread();
  if (!lanes_seed) lanes_read_seed();
  if (lanes_seed && lanes_make_plan(lanes_seed) &&
      pthread_key_create(&lanes_exit_key, lanes_thread_exit) == 0) {
    pthread_atfork(NULL, NULL, lanes_after_fork);
    // Asking for the main stack's bounds reads /proc. The kernel maps nothing else this near.
    uintptr_t top = (uintptr_t)__libc_stack_end;
    lanes_adopt(lanes_new_thread(NULL), top - (1 << 20), top);
    lanes_perturb_active = true;
  }
  errno = saved;
}

static __attribute__((noinline)) void lanes_begin(struct lanes_thread *self) {
  int saved = errno;
  pthread_attr_t attributes;
  void *stack = NULL;
  size_t size = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &stack, &size);
    pthread_attr_destroy(&attributes);
  }
  lanes_adopt(self, (uintptr_t)stack, (uintptr_t)stack + size);
  errno = saved;
  lanes_point(self, NULL, START, NULL);
}

static void *lanes_thread_start(void *thread) {
  struct lanes_thread *self = thread;
  lanes_begin(self);
  void *argument = self->argument;
  self->argument = NULL;  // or the leak checker would find it here for ever
  return self->start(argument);
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *argument) {
  static atomic_flag seen;
  if (!atomic_flag_test_and_set(&seen)) lanes_first_thread();
  struct lanes_thread *self = lanes_self;
  struct lanes_thread *child = self ? lanes_new_thread(self) : NULL;
  if (!child) return REAL(pthread_create)(thread, attributes, start, argument);

  child->start = start;
  child->argument = argument;
  self->state = WAKING;  // TSan has it wait for the child to get a CPU
  ENTER();
  int error = REAL(pthread_create)(thread, attributes, lanes_thread_start, child);
  LEAVE();
  self->state = RUNNING;
  if (error) {
    child->argument = NULL;
    child->state = FREE;
  } else if (lanes_plan.extra_points) {
    lanes_point(self, FRAME, AFTER, NULL);
  }
  return error;
}

// Defines `name` to run `prelude` in a perturbed thread, and then the real function.
#define INTERCEPT(name, parameters, arguments, prelude) \
  EXPORT int name parameters {                          \
    struct lanes_thread *self = lanes_self;             \
    if (self) {                                         \
      prelude;                                          \
    }                                                   \
    return REAL(name) arguments;                        \
  }

#define POINT(object) lanes_point(self, FRAME, BEFORE, object)
#define POINT_TRY(lock, taken) lanes_point(self, FRAME, (taken) ? BEFORE : BEFORE_TRY, lock)

// What follows a release is plain memory accesses. TSan judges those in any order, while the
// other sanitizers need the bad order to happen.
#define POINT_AFTER(call)                  \
  if (!TSAN) {                             \
    int result = call;                     \
    lanes_point(self, FRAME, AFTER, NULL); \
    return result;                         \
  }

// A thread parked inside a critical section matters only to those who try the lock or peek.
#define POINT_WHILE_LOCKED(lock)                             \
  if (lanes_tried == lanes_key(lock)) lanes_keep_lock(self); \
  else if (lanes_plan.extra_points) POINT(lock)

#define BLOCK_IF(condition, object) \
  if (condition) lanes_block(self, BLOCKED, lanes_key(object), 0)

// The functions that ask would synchronise, so whether a call will block is read from glibc's
// own words. Another layout would make for worse schedules, and do no other harm.
static unsigned lanes_word(const volatile void *object, int index) {
  return ((const volatile unsigned *)object)[index];
}
#define MUTEX_DEPTH(mutex) lanes_word(mutex, 1)
#define MUTEX_OWNER(mutex) ((int)lanes_word(mutex, 2))
#define HAS_WRITER(lock) (lanes_word(lock, 0) & 2)
#define HAS_READERS(lock) (lanes_word(lock, 0) >> 3)
#define IS_EMPTY(semaphore) (lanes_word(semaphore, 0) == 0)

// A thread gives up its turn just before it waits, so glibc may not have counted it yet.
static bool lanes_is_last(const pthread_barrier_t *barrier) {
  unsigned size = lanes_word(barrier, 2) ?: 1, waiting = 0;
  EACH_THREAD(t) waiting += t->state == BLOCKED && t->object == lanes_key(barrier);
  return waiting + 1 >= size || (lanes_word(barrier, 0) + 1) % size == 0;
}

INTERCEPT(pthread_join, (pthread_t thread, void **result), (thread, result),
          lanes_block(self, JOINING, lanes_key((void *)thread), 0))

// Mutexes.

static __attribute__((noinline)) void lanes_contend(struct lanes_thread *self, uintptr_t mutex,
                                                    int owner) {
  self->needs = lanes_bit(mutex);
  // The owner may be about to let go, and past telling anyone.
  EACH_THREAD(t) if (t->tid == owner && !(t->holds & lanes_bit(mutex))) return;
  lanes_block(self, BLOCKED, mutex, lanes_bit(mutex));
}

static inline void lanes_set_holds(struct lanes_thread *self, uint64_t holds) {
  atomic_store_explicit(&self->holds, holds, memory_order_relaxed);
}

// `caller` is null where the lock is ours.
static inline void lanes_lock(struct lanes_thread *self, pthread_mutex_t *mutex,
                              const char *caller) {
  int owner = MUTEX_OWNER(mutex);
  if (owner && owner != self->tid) lanes_contend(self, lanes_key(mutex), owner);
  lanes_set_holds(self, self->holds | lanes_bit(lanes_key(mutex)));
  bool visible = !caller || (caller >= __ehdr_start && caller < etext);
  self->visible_mutex = visible ? lanes_key(mutex) : 0;
}

static inline void lanes_unlock(struct lanes_thread *self, pthread_mutex_t *mutex) {
  if (MUTEX_DEPTH(mutex) > 1) return;
  self->visible_mutex = 0;
  lanes_set_holds(self, self->holds & ~lanes_bit(lanes_key(mutex)));
  lanes_wake(lanes_key(mutex), true);
}

#define LOCK(mutex) lanes_lock(self, mutex, __builtin_return_address(0))

INTERCEPT(pthread_mutex_lock, (pthread_mutex_t *mutex), (mutex), POINT(mutex); LOCK(mutex))
// While the caller counts as running, a parked owner stays parked, and the time can run out.
INTERCEPT(pthread_mutex_timedlock, (pthread_mutex_t *mutex, const struct timespec *until),
          (mutex, until), POINT_TRY(mutex, MUTEX_OWNER(mutex));
          if (!lanes_plan.patient || !MUTEX_OWNER(mutex)) LOCK(mutex))
INTERCEPT(pthread_mutex_trylock, (pthread_mutex_t *mutex), (mutex),
          POINT_TRY(mutex, MUTEX_OWNER(mutex)); if (!MUTEX_OWNER(mutex)) LOCK(mutex))
INTERCEPT(pthread_mutex_unlock, (pthread_mutex_t *mutex), (mutex),
          POINT_WHILE_LOCKED(mutex); lanes_unlock(self, mutex);
          POINT_AFTER(REAL(pthread_mutex_unlock)(mutex)))
INTERCEPT(pthread_spin_lock, (pthread_spinlock_t *lock), (lock), POINT(lock))

// Read-write locks.

INTERCEPT(pthread_rwlock_rdlock, (pthread_rwlock_t *lock), (lock),
          POINT(lock); BLOCK_IF(HAS_WRITER(lock), lock))
INTERCEPT(pthread_rwlock_wrlock, (pthread_rwlock_t *lock), (lock),
          POINT(lock); BLOCK_IF(HAS_WRITER(lock) || HAS_READERS(lock), lock))
INTERCEPT(pthread_rwlock_tryrdlock, (pthread_rwlock_t *lock), (lock),
          POINT_TRY(lock, HAS_WRITER(lock)))
INTERCEPT(pthread_rwlock_trywrlock, (pthread_rwlock_t *lock), (lock),
          POINT_TRY(lock, HAS_WRITER(lock) || HAS_READERS(lock)))
INTERCEPT(pthread_rwlock_unlock, (pthread_rwlock_t *lock), (lock),
          POINT_WHILE_LOCKED(lock); lanes_wake(lanes_key(lock), true);
          POINT_AFTER(REAL(pthread_rwlock_unlock)(lock)))

// Condition variables.

// Returns whether the wait may be followed by lanes_wake_late. If TSan ignores the library that
// locked the mutex, it would report our unlock, and only the executable is never ignored.
static bool lanes_wait(struct lanes_thread *self, pthread_cond_t *cond, pthread_mutex_t *mutex) {
  bool visible = self->visible_mutex == lanes_key(mutex);
  lanes_unlock(self, mutex);
  lanes_block(self, BLOCKED, lanes_key(cond), lanes_bit(lanes_key(mutex)));
  return visible || !TSAN;
}

// A waiter may be slow to get its mutex back, and then others get in first.
static int lanes_wake_late(struct lanes_thread *self, pthread_mutex_t *mutex, int result,
                           const void *frame) {
  lanes_resume(self);
  lanes_lock(self, mutex, NULL);
  if ((result && result != ETIMEDOUT) || !lanes_is_due(self, frame, AFTER)) return result;
  lanes_unlock(self, mutex);
  if (REAL(pthread_mutex_unlock)(mutex)) return result;
  lanes_take_turn(self, lanes_key(mutex));
  lanes_lock(self, mutex, NULL);
  return REAL(pthread_mutex_lock)(mutex) ?: result;
}

#define INTERCEPT_WAIT(name, parameters, arguments)                               \
  INTERCEPT(name, parameters, arguments, POINT(cond);                             \
            if (lanes_wait(self, cond, mutex)) {                                  \
    ENTER();                                                                      \
    int result = lanes_wake_late(self, mutex, REAL(name) arguments, FRAME);       \
    LEAVE();                                                                      \
    return result;                                                                \
  })

INTERCEPT_WAIT(pthread_cond_wait, (pthread_cond_t *cond, pthread_mutex_t *mutex), (cond, mutex))
INTERCEPT_WAIT(pthread_cond_timedwait,
               (pthread_cond_t *cond, pthread_mutex_t *mutex, const struct timespec *until),
               (cond, mutex, until))
#if __GLIBC_PREREQ(2, 30)
INTERCEPT_WAIT(pthread_cond_clockwait,
               (pthread_cond_t *cond, pthread_mutex_t *mutex, clockid_t clock,
                const struct timespec *until),
               (cond, mutex, clock, until))
#endif
INTERCEPT(pthread_cond_signal, (pthread_cond_t *cond), (cond),
          POINT(cond); lanes_wake(lanes_key(cond), false))
INTERCEPT(pthread_cond_broadcast, (pthread_cond_t *cond), (cond),
          POINT(cond); lanes_wake(lanes_key(cond), true))

// Semaphores and barriers.

INTERCEPT(sem_wait, (sem_t *semaphore), (semaphore),
          POINT(semaphore); BLOCK_IF(IS_EMPTY(semaphore), semaphore))
INTERCEPT(sem_timedwait, (sem_t *semaphore, const struct timespec *until), (semaphore, until),
          POINT(semaphore); BLOCK_IF(IS_EMPTY(semaphore), semaphore))
INTERCEPT(sem_trywait, (sem_t *semaphore), (semaphore), POINT(semaphore))
INTERCEPT(sem_post, (sem_t *semaphore), (semaphore),
          POINT(semaphore); lanes_wake(lanes_key(semaphore), false);
          POINT_AFTER(REAL(sem_post)(semaphore)))
INTERCEPT(pthread_barrier_wait, (pthread_barrier_t *barrier), (barrier),
          POINT(barrier); BLOCK_IF(!lanes_is_last(barrier), barrier);
          else lanes_wake(lanes_key(barrier), true);
          POINT_AFTER(REAL(pthread_barrier_wait)(barrier)))

EXPORT void lanes_perturb_atomic(const void *frame, enum lanes_kind kind, const void *at) {
  struct lanes_thread *self = lanes_self;
  if (self && lanes_is_due(self, frame, kind)) lanes_take_turn(self, lanes_key(at));
}

#endif  // LANES_SHARED_LIBRARY

#ifdef LANES_TSAN
#include "lanes_perturb_atomics.h"
#endif
