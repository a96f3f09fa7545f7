// Decides which thread waits, and for how long.
//
// A thread that reaches a rarely visited call site parks with a ticket drawn from the seed.
// Once no thread is running, the lowest ticket goes on. The order therefore follows from the
// seed rather than from the machine's speed, and nobody sleeps while the process stands idle.
//
// What is known here about other threads is only a hint: every hold ends by itself, so a wrong
// hint costs time and nothing else. That is why no lock is needed, which keeps fork and signal
// handlers safe. TSan sees none of this, as the file is not instrumented and uses raw syscalls.

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MAX_THREADS = 256, SITES = 2048, BUCKETS = 256, CONTEXT_FRAMES = 4, LONG_LOOP = 256 };

// In microseconds. Time with a thread parked is paid from a credit, which starts at
// FIRST_CREDIT and earns a sixth of the time that passes.
enum { FIRST_CREDIT = 6500, MAX_CREDIT = 15000, MIN_CREDIT = 400, EARN_DIVISOR = 6 };

// A thread that wakes LATE shows that the machine is crowded. From then on, one that uses no CPU
// may be waiting for it, and is given until STARVED.
enum { LATE = 1000, STARVED = 8000 };

// Tickets from KEPT up are never drawn again. Only a lock's owner goes behind LAST.
static const uint64_t KEPT = 1ull << 63, LAST = UINT64_MAX - 1;

enum lanes_state {
  FREE,
  WAKING,  // created or released, and waiting for a CPU
  RUNNING,
  PARKED,
  BLOCKED,  // on `object`, or in something that is not intercepted
  JOINING,  // blocked for as long as the thread `object` lives
};

enum lanes_strategy {
  IN_TURN,    // one step each, round and round: every narrow window gets a visitor
  IN_STEP,    // side by side, at an uneven pace
  IN_ORDER,   // one thread at a time, each as far as it can go
  AMBUSH,     // one thread at a time, until it has used an object that another is parked at
  BY_SITE,    // threads gather at a few call sites, and go on together
  BY_OBJECT,  // a fresh ticket each step; who returns to an object waits for another to use it
  FEW_SITES,  // most sites never park: keeps real parallelism, and credit in large programs
  SLEEP,      // as FEW_SITES, but holds run their full time: races against timers and processes
};

struct lanes_thread {
  _Alignas(64) atomic_int state;
  atomic_int tid;
  _Atomic uint64_t ticket;  // while BLOCKED, the place in the queue
  _Atomic uintptr_t object, handle;
  _Atomic uint64_t holds, needs;  // mutexes, as lanes_bit gives them

  // The rest belongs to the thread itself.
  _Alignas(64) uint64_t id;  // from the order of creation, so the same in every run
  uint64_t children, steps, rank;
  uint64_t seen;  // the objects that it has parked at, a bit each
  unsigned lead;  // points that it may still pass without parking
  uintptr_t stack_low, stack_high;
  uint64_t site;
  uint32_t visit, *visits;
  uintptr_t visible_mutex;  // the last one locked, if the executable itself did that
  unsigned head_start;  // which new call site it lies in wait at, if not the first
  bool met;             // another thread was parked at the object that it used last
  bool looped;
  volatile bool inside;  // a signal handler must not park a thread twice
  void *(*start)(void *);
  void *argument;
};

static struct {
  uint64_t seed;
  enum lanes_strategy strategy;
  unsigned warm;    // visits to a site before the chance of parking there decays
  unsigned rarity;  // one in this many sites or steps is picked for a hold
  unsigned lead;    // points that a thread passes after it has created another
  int64_t longest, began;
  bool extra_points;  // before unlocks and around a thread's start; they thin out the others
  bool patient;       // a few long holds, in place of many short ones
  uint32_t *visits;
} lanes_plan;

static struct lanes_thread lanes_threads[MAX_THREADS];
static atomic_int lanes_used, lanes_parked;
static _Atomic uint64_t lanes_turns, lanes_arrivals;
static _Atomic int64_t lanes_credit, lanes_settled, lanes_released;
static _Atomic uintptr_t lanes_tried;  // a free lock that a parked thread is about to try
static atomic_bool lanes_crowded;
static atomic_bool lanes_awaited[BUCKETS];  // spares most unlocks the search for waiters

// Null in a thread that is not perturbed, and so in all of them without a seed.
static __thread struct lanes_thread *lanes_self __attribute__((tls_model("initial-exec")));

#define EACH_THREAD(t) \
  for (struct lanes_thread *t = lanes_threads, *end = t + lanes_used; t < end; t++)

static uint64_t lanes_mix(uint64_t a, uint64_t b) {
  uint64_t x = a + (b + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// Inverted, so that the leak checker does not take it for a reference.
static uintptr_t lanes_key(const volatile void *object) { return ~(uintptr_t)object; }

static atomic_bool *lanes_bucket(uintptr_t key) { return &lanes_awaited[key / 8 % BUCKETS]; }

static uint64_t lanes_bit(uintptr_t key) { return 1ull << (key * 0x9e3779b97f4a7c15 >> 58); }

static bool lanes_move(struct lanes_thread *t, int from, int to) {
  return atomic_compare_exchange_strong(&t->state, &from, to);
}

static int64_t lanes_clock(clockid_t clock) {
  struct timespec now = {0, 0};
  syscall(SYS_clock_gettime, clock, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static int64_t lanes_now(void) { return lanes_clock(CLOCK_MONOTONIC); }

static bool lanes_is_serial(void) {
  return lanes_plan.strategy == IN_ORDER || lanes_plan.strategy == AMBUSH;
}

static bool lanes_make_plan(uint64_t seed) {
  static const enum lanes_strategy mix[] = {
      IN_TURN,   IN_TURN,   IN_TURN,   IN_TURN,   IN_STEP,   BY_SITE, IN_ORDER,
      AMBUSH,    AMBUSH,    AMBUSH,    AMBUSH,    AMBUSH,    AMBUSH,  AMBUSH,
      BY_OBJECT, BY_OBJECT, BY_OBJECT, BY_OBJECT, FEW_SITES, SLEEP};
  static const unsigned rarities[] = {2, 3, 3, 4, 6, 12};
  lanes_plan.seed = lanes_mix(seed, 0);
  lanes_plan.strategy = mix[lanes_mix(seed, 1) % (sizeof mix / sizeof *mix)];
  lanes_plan.warm = 2u << lanes_mix(seed, 2) % 4;
  lanes_plan.rarity = rarities[lanes_mix(seed, 3) % 6];
  lanes_plan.longest = 1000 << lanes_mix(seed, 4) % 4;
  lanes_plan.extra_points =
      lanes_plan.strategy != BY_OBJECT && lanes_plan.strategy != AMBUSH && lanes_mix(seed, 5) % 2;
  lanes_plan.patient = lanes_mix(seed, 6) % 2;
  // std::async has points of its own, at which the first thread could end before the next exists.
  lanes_plan.lead = lanes_is_serial() || lanes_mix(seed, 7) % 2 ? 0 : 8;
  lanes_settled = lanes_plan.began = lanes_now();
  lanes_credit = FIRST_CREDIT;
  lanes_plan.visits = (uint32_t *)syscall(SYS_mmap, NULL, sizeof(uint32_t[MAX_THREADS][SITES]),
                                          PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                                          -1L, 0L);
  return lanes_plan.visits != MAP_FAILED;
}

static struct lanes_thread *lanes_new_thread(struct lanes_thread *parent) {
  uint64_t id = parent ? lanes_mix(parent->id, ++parent->children) : lanes_plan.seed;
  for (int i = 0; i < MAX_THREADS; i++) {
    struct lanes_thread *t = &lanes_threads[i];
    if (t->state != FREE || !lanes_move(t, FREE, WAKING)) continue;
    int used = lanes_used;
    while (used <= i && !atomic_compare_exchange_weak(&lanes_used, &used, i + 1)) continue;
    t->visits = lanes_plan.visits + i * SITES;
    // Volatile, or the loop becomes a memset, which TSan checks.
    if (i < used)
      for (int site = 0; site < SITES; site++) ((volatile uint32_t *)t->visits)[site] = 0;
    t->id = id;
    t->rank = lanes_mix(id, 0) >> 32;
    // Where ranks add up, a late starter joins the others rather than catch up alone.
    if (parent && !lanes_is_serial() && lanes_plan.strategy != BY_OBJECT) t->rank = parent->rank;
    if (parent) parent->lead = lanes_plan.lead;
    t->children = t->steps = t->visible_mutex = t->holds = t->needs = t->handle = 0;
    t->seen = t->lead = 0;
    t->head_start = id % 8 > 4 ? id % 8 - 3 : 0;
    t->inside = t->looped = t->met = false;
    return t;
  }
  return NULL;
}

static bool lanes_anyone(int state) {
  EACH_THREAD(t) if (t->state == state) return true;
  return false;
}

static bool lanes_runs(const struct lanes_thread *thread, int state) {
  if (state == JOINING) {
    EACH_THREAD(t) if (t->state != FREE && t->handle == thread->object) return false;
  } else if (state == RUNNING && thread->needs) {
    // It was woken, but the mutex may have gone to another.
    EACH_THREAD(t) if (t->state == PARKED && t->holds & thread->needs) return false;
  }
  return state == JOINING || state == RUNNING;
}

// Brings the credit up to date, and returns it.
static int64_t lanes_settle(int64_t now) {
  int64_t passed = now - atomic_exchange(&lanes_settled, now);
  // Waiting for a CPU is the machine's doing. At the full rate, load would cut plans short.
  if (lanes_crowded || (passed > LATE && lanes_anyone(WAKING))) passed /= 3;
  int64_t credit = lanes_credit += passed / EARN_DIVISOR - (lanes_parked ? passed : 0);
  return credit > MAX_CREDIT ? lanes_credit = MAX_CREDIT : credit;
}

// Releases the lowest ticket, unless some thread can still run.
static void lanes_dispatch(void) {
  if (!lanes_parked || lanes_plan.strategy == SLEEP) return;
  struct lanes_thread *next = NULL;
  EACH_THREAD(t) {
    int state = t->state;
    if (state == WAKING || lanes_runs(t, state)) return;
    if (state == PARKED && (!next || t->ticket < next->ticket)) next = t;
  }
  if (!next) return;
  lanes_settle(lanes_released = lanes_now());  // at full price, before anyone is WAKING
  if (!lanes_move(next, PARKED, WAKING)) return;
  lanes_turns++;
  if (next == lanes_self) return;
  int saved = errno;
  syscall(SYS_futex, &next->state, FUTEX_WAKE_PRIVATE, 1);
  errno = saved;
}

// `weight`, out of 256, is how much of the longest hold this one may take.
static void lanes_park(struct lanes_thread *self, uint64_t ticket, int weight, bool cold) {
  int saved = errno;
  int64_t now = lanes_now(), credit = lanes_settle(now);
  // Hot loops leave half of the credit to the cold code that follows them.
  if (credit < (cold ? MIN_CREDIT : FIRST_CREDIT / 2)) return;

  // Threads drift apart as a test runs, so it takes longer for another to catch up.
  int64_t patience = (lanes_plan.longest + (cold ? now - lanes_plan.began : 0) / 2) * weight / 256;
  if (lanes_plan.strategy != SLEEP) patience += 700;
  if (patience > credit * 2 / 3) patience = credit * 2 / 3;

  self->inside = true;
  self->ticket = ticket;
  lanes_parked++;
  self->state = PARKED;
  lanes_dispatch();
  uint64_t turn = lanes_turns;
  int64_t cpu = self->state == PARKED ? lanes_clock(CLOCK_PROCESS_CPUTIME_ID) : 0;
  for (int64_t since = now, deadline = now + patience; self->state == PARKED;) {
    struct timespec left = {0, (deadline - now) * 1000};
    syscall(SYS_futex, &self->state, FUTEX_WAIT_PRIVATE, PARKED, &left);
    now = lanes_now();
    int64_t due = self->state == PARKED ? deadline : lanes_released;
    if (now - due > LATE) lanes_crowded = true;
    credit = lanes_settle(now);
    if (self->state != PARKED || now < deadline) continue;
    if (credit < MIN_CREDIT || lanes_plan.strategy == SLEEP) break;
    if (turn != lanes_turns || lanes_anyone(WAKING)) {
      turn = lanes_turns;
      since = now;
      cpu = lanes_clock(CLOCK_PROCESS_CPUTIME_ID);
    } else if (!lanes_crowded || now - since > patience + STARVED ||
               lanes_clock(CLOCK_PROCESS_CPUTIME_ID) - cpu > patience) {
      // Whoever kept us waiting sleeps, reads or computes. Stop counting on it until it is back.
      EACH_THREAD(t) {
        int state = t->state;
        if (lanes_runs(t, state) && lanes_move(t, state, BLOCKED)) t->object = 0;
      }
      break;
    }
    deadline = now + (patience < credit ? patience : credit);
  }
  self->state = RUNNING;
  lanes_parked--;
  self->inside = false;
  errno = saved;
}

static enum lanes_kind lanes_kind(const struct lanes_thread *self) { return self->site >> 60; }

// A compare-exchange always ends a window: it acts on what the thread saw earlier.
static unsigned lanes_rarity(const struct lanes_thread *self) {
  return lanes_kind(self) == BEFORE_COMPARE ? 1 + lanes_plan.rarity / 8 : lanes_plan.rarity;
}

// The lowest ticket goes first. `event` and `place` are random bits, the first for this step of
// this thread, and the second shared by all threads at this call site. `again` says that the
// thread has been at this object before.
static uint64_t lanes_draw(struct lanes_thread *self, uint64_t event, uint64_t place, bool cold,
                           bool again) {
  const uint64_t step = 1ull << 32, far = 1ull << 62, chance = event >> 32;
  // Starting and the first step are one event, unless there are extra points.
  bool starting = self->steps++ < 2 && !lanes_plan.extra_points;
  // Loops count for little, so that threads also meet after loops of unequal length.
  uint64_t nudge = chance / 16;
  switch (lanes_plan.strategy) {
    case IN_TURN:
      return self->rank += cold ? step + nudge : nudge;
    case IN_STEP:
      return self->rank += cold ? chance : nudge;
    case IN_ORDER:
      return self->rank;
    case AMBUSH:
      if (self->met && chance % lanes_plan.rarity < 2) {
        self->head_start = 0;
        return self->rank = far + ++lanes_arrivals;
      }
      // Every thread gets as far as an object, though not always its first, which may be its own.
      if (lanes_kind(self) == START) return 0;
      if (!self->visit && self->head_start) self->head_start--;
      return self->head_start ? 0 : self->rank;
    case BY_SITE:
      if (cold && !starting && place % lanes_rarity(self) == 0) self->rank += step << 12;
      return self->rank += nudge;
    case BY_OBJECT:
      if (!cold || !again) return starting ? self->rank : chance;
      if (lanes_kind(self) == BEFORE_COMPARE && lanes_plan.patient) return LAST - ++lanes_arrivals;
      // To read again is only news after a write, so the writers go first.
      if (lanes_kind(self) == BEFORE_LOAD) return far + step + chance;
      return event % 4 ? far + chance : chance;
    default:
      return starting ? self->rank : chance;
  }
}

// Those parked at `object` now get what they waited for, and are likely to go next.
static void lanes_overtake(uintptr_t object, uint64_t event) {
  EACH_THREAD(t) {
    if (t->state == PARKED && t->object == object && t->ticket < KEPT)
      t->ticket = lanes_mix(event, t->ticket) >> 34;
  }
}

static bool lanes_anyone_at(uintptr_t object) {
  EACH_THREAD(t) if (t->state == PARKED && t->object == object) return true;
  return false;
}

// Parks at the point that lanes_is_due has just accepted.
static __attribute__((noinline)) void lanes_take_turn(struct lanes_thread *self, uintptr_t object) {
  uint64_t event = lanes_mix(lanes_mix(self->id, self->site), self->visit);
  uint64_t place = lanes_mix(lanes_plan.seed, self->site);
  bool cold = self->visit < lanes_plan.warm;
  bool sparse = lanes_plan.strategy == FEW_SITES || lanes_plan.strategy == SLEEP;
  if (sparse && (cold ? place : event) % lanes_rarity(self)) return;

  if (self->lead) {
    self->lead--;
    return;
  }

  // Taking turns in a long loop spends the credit that the code after it needs.
  if (self->visit >= LONG_LOOP) self->looped = true;
  if (self->visit >= LONG_LOOP && !sparse) return;

  // Where every point parks, most must give up early, to leave credit for a few long holds.
  int weight = (event >> 16) % 256;
  weight = sparse ? 128 + weight / 2 : weight * weight / 256;
  if (self->looped && cold) weight = 256;  // the others may still be in their loops
  if (!sparse && !cold) weight = 0;
  if (cold && lanes_is_serial()) weight = 256;

  // ASLR leaves the low bits alone. The seed keeps two objects from always sharing a bit.
  uint64_t bit = lanes_bit(lanes_mix(lanes_plan.seed, object & 0xfff));
  uint64_t ticket = lanes_draw(self, event, place, cold, self->seen & bit);
  self->seen |= bit;
  self->object = object;
  // To try a lock is only news if it fails, so wait for somebody to take it.
  bool trying = lanes_kind(self) == BEFORE_TRY && cold && (event >> 24) % 2;
  if (trying) lanes_tried = object;
  lanes_park(self, trying ? LAST : ticket, weight, cold);
  if (trying) lanes_tried = 0;
  bool has_object = object != lanes_key(NULL);
  if (lanes_plan.strategy == BY_OBJECT && has_object) lanes_overtake(object, event);
  // A patient plan counts a loop once, so that the code after it gets its share.
  self->met = has_object && (lanes_plan.patient ? !self->visit : cold) && lanes_anyone_at(object);
}

// The thread is about to release lanes_tried, and lets the try come first.
static __attribute__((noinline)) void lanes_keep_lock(struct lanes_thread *self) {
  if (self->inside) return;
  lanes_tried = 0;
  lanes_park(self, LAST + 1, 256, true);
}

// Names a call by its innermost return addresses, since the first is often the same
// std::mutex::lock for the whole program. ASLR leaves their low 12 bits alone.
static inline uint64_t lanes_site(const struct lanes_thread *self, const uintptr_t *frame) {
  uint64_t site = frame[1] & 0xfff;
  if ((uintptr_t)frame < self->stack_low) return site;  // a fiber or a signal stack
  for (int depth = 0; depth < CONTEXT_FRAMES; depth++) {
    // Code without frame pointers leaves anything here. Trust a frame once it leads to another.
    uintptr_t next = frame[0];
    if (next <= (uintptr_t)frame || next >= self->stack_high || next % 16) break;
    if (depth) site = site << 12 | (frame[1] & 0xfff);
    frame = (const uintptr_t *)next;
  }
  return site;
}

static void lanes_resume(struct lanes_thread *self) {
  self->needs = 0;
  self->state = RUNNING;
}

// Counts a visit, and says whether to park.
static inline __attribute__((always_inline)) bool lanes_is_due(
    struct lanes_thread *self, const void *frame, enum lanes_kind kind) {
  if (self->inside) return false;
  if (self->state != RUNNING || self->needs) lanes_resume(self);
  uint64_t site = (frame ? lanes_site(self, frame) : 0) | (uint64_t)kind << 60;
  uint32_t hash = site * (lanes_plan.seed | 1) >> 32;
  uint32_t visit = self->visits[hash / (0x100000000 / SITES)]++;
  // Past the first visits, one point in each doubling parks, and the seed says which.
  if (visit >= lanes_plan.warm) {
    uint32_t span = 0x80000000u >> __builtin_clz(visit);
    if (visit - span != ((hash + (uint32_t)self->id) & (span - 1))) return false;
  }
  self->site = site;
  self->visit = visit;
  return true;
}

// A place where the thread may lose its turn.
static __attribute__((noinline)) void lanes_point(struct lanes_thread *self, const void *frame,
                                                  enum lanes_kind kind,
                                                  const volatile void *object) {
  if (lanes_is_due(self, frame, kind)) lanes_take_turn(self, lanes_key(object));
}

// The thread is about to block on `object`, so another may have its turn.
static void lanes_block(struct lanes_thread *self, int state, uintptr_t object, uint64_t needs) {
  if (self->inside) return;
  self->object = object;
  self->needs = needs;
  self->ticket = lanes_arrivals++;
  self->state = state;
  self->lead = 0;
  *lanes_bucket(object) = true;
  lanes_dispatch();
}

static __attribute__((noinline)) void lanes_wake_waiters(uintptr_t object, bool all) {
  struct lanes_thread *first = NULL;
  *lanes_bucket(object) = false;
  EACH_THREAD(t) {
    if (t->state != BLOCKED || lanes_bucket(t->object) != lanes_bucket(object)) continue;
    if (t->object == object && all) {
      lanes_move(t, BLOCKED, RUNNING);
      continue;
    }
    *lanes_bucket(object) = true;
    if (t->object == object && (!first || t->ticket < first->ticket)) first = t;
  }
  if (first) lanes_move(first, BLOCKED, RUNNING);
}

// The thread is about to wake the longest waiter on `object`, or all of them.
static inline void lanes_wake(uintptr_t object, bool all) {
  if (*lanes_bucket(object)) lanes_wake_waiters(object, all);
}
