// Prints the microseconds that 1 MiB takes one way in a ping-pong between two MPI ranks.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 1 << 20 };
enum { MORE, LAST };  // the tags

static _Alignas(4096) char out[SIZE], in[SIZE];

// Runs until rank 0 finds that the time is up, and returns the microseconds one way.
static double ping_pong(int rank, double seconds) {
  const double start = MPI_Wtime();
  int messages = 0;
  for (MPI_Status status = {.MPI_TAG = MORE}; status.MPI_TAG == MORE; messages += 2) {
    if (rank == 0)
      MPI_Send(out, SIZE, MPI_BYTE, 1, MPI_Wtime() < start + seconds ? MORE : LAST, MPI_COMM_WORLD);
    MPI_Recv(in, SIZE, MPI_BYTE, 1 - rank, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    if (rank == 1) MPI_Send(out, SIZE, MPI_BYTE, 0, status.MPI_TAG, MPI_COMM_WORLD);
  }
  return (MPI_Wtime() - start) * 1e6 / messages;
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int i = 0; i < SIZE; ++i) out[i] = (char)(i % 251);

  // The first messages connect the ranks and register the buffers.
  ping_pong(rank, 0.05);
  memset(in, 0, SIZE);
  MPI_Barrier(MPI_COMM_WORLD);
  const double microseconds = ping_pong(rank, 0.3);

  if (memcmp(in, out, SIZE) != 0) {
    fputs("mpi_bench: the data is wrong\n", stderr);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  }
  if (rank == 0) printf("%g\n", microseconds);
  return MPI_Finalize();
}
