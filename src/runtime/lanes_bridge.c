// C11's threads and glibc's clock waits, in terms of calls that the sanitizers intercept.
//
// glibc's own go past the interceptors. TSan then crashes in the new thread, or reports races
// under a lock that it never saw taken, and no schedule can be perturbed.
//
// This is a shared library that comes last in a link, so it replaces only glibc's definitions,
// never a project's or a newer runtime's. Its symbol version keeps the loader to that choice.

#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <time.h>

enum { SECOND = 1000000000 };

// A wrong deadline or clock gives a wrong deadline, which the call refuses.
static struct timespec lanes_realtime(clockid_t clock, struct timespec until) {
  if (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME) until.tv_nsec = -1;
  if (clock != CLOCK_MONOTONIC || until.tv_nsec < 0 || until.tv_nsec >= SECOND) return until;
  // In this order, so that the wait never ends early.
  struct timespec now, real;
  clock_gettime(CLOCK_MONOTONIC, &now);
  clock_gettime(CLOCK_REALTIME, &real);
  long long nanos = (long long)until.tv_nsec + real.tv_nsec - now.tv_nsec + SECOND;
  time_t ahead = real.tv_sec - now.tv_sec + nanos / SECOND - 1;
  if (!__builtin_add_overflow(until.tv_sec, ahead, &real.tv_sec)) until.tv_sec = real.tv_sec;
  until.tv_nsec = nanos % SECOND;
  return until;
}

#define CLOCK_WAIT(name, Object, timed)                                    \
  int name(Object *object, clockid_t clock, const struct timespec *until) { \
    struct timespec real = lanes_realtime(clock, *until);                  \
    return timed(object, &real);                                           \
  }
CLOCK_WAIT(pthread_mutex_clocklock, pthread_mutex_t, pthread_mutex_timedlock)
CLOCK_WAIT(pthread_rwlock_clockrdlock, pthread_rwlock_t, pthread_rwlock_timedrdlock)
CLOCK_WAIT(pthread_rwlock_clockwrlock, pthread_rwlock_t, pthread_rwlock_timedwrlock)
CLOCK_WAIT(sem_clockwait, sem_t, sem_timedwait)

int pthread_clockjoin_np(pthread_t thread, void **result, clockid_t clock,
                         const struct timespec *until) {
  if (!until) return pthread_join(thread, result);
  struct timespec real = lanes_realtime(clock, *until);
  return pthread_timedjoin_np(thread, result, &real);
}

#if __GLIBC_PREREQ(2, 28)
#include <threads.h>

static int lanes_status(int error) {
  switch (error) {
    case 0: return thrd_success;
    case EBUSY: return thrd_busy;
    case ENOMEM: return thrd_nomem;
    case ETIMEDOUT: return thrd_timedout;
    default: return thrd_error;
  }
}

// glibc's C11 types are its pthread types under other names.
#define MUTEX ((pthread_mutex_t *)mutex)
#define COND ((pthread_cond_t *)cond)
#define C11(name, parameters, call) \
  int name parameters { return lanes_status(call); }

// An int is returned in the low half of a pointer's register, and thrd_join keeps only that.
C11(thrd_create, (thrd_t *thread, thrd_start_t start, void *argument),
    pthread_create(thread, NULL, (void *(*)(void *))start, argument))
C11(thrd_detach, (thrd_t thread), pthread_detach(thread))
C11(mtx_lock, (mtx_t *mutex), pthread_mutex_lock(MUTEX))
C11(mtx_trylock, (mtx_t *mutex), pthread_mutex_trylock(MUTEX))
C11(mtx_timedlock, (mtx_t *mutex, const struct timespec *until),
    pthread_mutex_timedlock(MUTEX, until))
C11(mtx_unlock, (mtx_t *mutex), pthread_mutex_unlock(MUTEX))
C11(cnd_init, (cnd_t *cond), pthread_cond_init(COND, NULL))
C11(cnd_signal, (cnd_t *cond), pthread_cond_signal(COND))
C11(cnd_broadcast, (cnd_t *cond), pthread_cond_broadcast(COND))
C11(cnd_wait, (cnd_t *cond, mtx_t *mutex), pthread_cond_wait(COND, MUTEX))
C11(cnd_timedwait, (cnd_t *cond, mtx_t *mutex, const struct timespec *until),
    pthread_cond_timedwait(COND, MUTEX, until))

void mtx_destroy(mtx_t *mutex) { pthread_mutex_destroy(MUTEX); }
void cnd_destroy(cnd_t *cond) { pthread_cond_destroy(COND); }
void call_once(once_flag *flag, void (*call)(void)) { pthread_once((pthread_once_t *)flag, call); }

int thrd_join(thrd_t thread, int *result) {
  void *returned = NULL;
  int error = pthread_join(thread, &returned);
  if (result && !error) *result = (int)(intptr_t)returned;
  return lanes_status(error);
}

int mtx_init(mtx_t *mutex, int type) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  if (type & mtx_recursive) pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
  return lanes_status(pthread_mutex_init(MUTEX, &attributes));
}
#endif
