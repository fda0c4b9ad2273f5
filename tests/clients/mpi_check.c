/* An MPI program that checks every byte of point-to-point messages, collectives and one-sided windows. Rank 0
 * prints the number of ranks, and then how long MPI_Finalize took. */
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static int rank, ranks;

static void require(int condition, const char* what, int count) {
  if (condition) return;
  fprintf(stderr, "rank %d: wrong %s of %d words\n", rank, what, count);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static uint32_t word_of(int seed, int index) { return (uint32_t)seed * 2654435761U + (uint32_t)index; }

static uint32_t* filled(int seed, int count) {
  uint32_t* words = malloc((size_t)count * sizeof *words);
  if (words == NULL) abort();
  for (int i = 0; i < count; ++i) words[i] = word_of(seed, i);
  return words;
}

static int is_filled(const uint32_t* words, int seed, int count) {
  for (int i = 0; i < count; ++i)
    if (words[i] != word_of(seed, i)) return 0;
  return 1;
}

static int next_rank(int distance) { return (rank + distance + ranks) % ranks; }

/* Each message has buffers of its own. glibc unmaps the large ones when they are freed, and then reuses their
 * addresses, so a stale entry in MPI's registration cache would show. */
static void check_sends(int count) {
  for (int distance = 1; distance < ranks; ++distance) {
    const int source = next_rank(-distance);
    uint32_t* out = filled(rank + distance * ranks, count);
    uint32_t* in = filled(-1, count);
    MPI_Sendrecv(out, count, MPI_UINT32_T, next_rank(distance), 0, in, count, MPI_UINT32_T, source, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    require(is_filled(in, source + distance * ranks, count), "message", count);
    free(out);
    free(in);
  }
}

static void check_collectives(int count) {
  uint32_t* own = filled(rank, count);
  uint32_t* all = filled(-1, count * ranks);
  MPI_Allgather(own, count, MPI_UINT32_T, all, count, MPI_UINT32_T, MPI_COMM_WORLD);
  for (int from = 0; from < ranks; ++from)
    require(is_filled(all + (ptrdiff_t)from * count, from, count), "allgather", count);

  MPI_Allreduce(own, all, count, MPI_UINT32_T, MPI_BXOR, MPI_COMM_WORLD);
  for (int i = 0; i < count; ++i) {
    for (int from = 0; from < ranks; ++from) all[i] ^= word_of(from, i);
    require(all[i] == 0, "allreduce", count);
  }

  MPI_Bcast(own, count, MPI_UINT32_T, ranks - 1, MPI_COMM_WORLD);
  require(is_filled(own, ranks - 1, count), "broadcast", count);
  free(own);
  free(all);
}

/* The window's first word is a counter, and the data follows it. */
static void check_window(int count) {
  const uint64_t one = 1;
  uint64_t before = 0;
  uint64_t* base = calloc((size_t)count / 2 + 2, sizeof *base);
  uint32_t* out = filled(rank, count);
  uint32_t* in = filled(-1, count);
  if (base == NULL) abort();
  MPI_Win window;
  MPI_Win_create(base, (count / 2 + 2) * (MPI_Aint)sizeof *base, sizeof *base, MPI_INFO_NULL, MPI_COMM_WORLD,
                 &window);

  MPI_Win_fence(0, window);
  MPI_Put(out, count, MPI_UINT32_T, next_rank(1), 1, count, MPI_UINT32_T, window);
  MPI_Win_fence(0, window);
  require(is_filled((uint32_t*)(base + 1), next_rank(-1), count), "put", count);
  MPI_Get(in, count, MPI_UINT32_T, next_rank(-1), 1, count, MPI_UINT32_T, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  require(is_filled(in, next_rank(-2), count), "get", count);

  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
  MPI_Fetch_and_op(&one, &before, MPI_UINT64_T, 0, 0, MPI_SUM, window);
  MPI_Win_unlock(0, window);
  MPI_Allreduce(MPI_IN_PLACE, &before, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  require(before == (uint64_t)(ranks * (ranks - 1) / 2), "fetch-and-add", 1);

  MPI_Win_free(&window);
  free(base);
  free(out);
  free(in);
}

int main(int argc, char** argv) {
  /* The first sizes are sent eagerly, and the last by rendezvous. */
  const int counts[] = {1, 500, 20000, 300000};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (size_t i = 0; i < sizeof counts / sizeof *counts; ++i) {
    check_sends(counts[i]);
    check_collectives(counts[i]);
  }
  check_window(counts[1]);
  check_window(counts[3]);
  const time_t start = time(NULL);
  MPI_Finalize();
  if (rank == 0) printf("%d ranks passed, and finalized in %ld s\n", ranks, time(NULL) - start);
  return 0;
}
