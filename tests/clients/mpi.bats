#!/usr/bin/env bats
# Debian's Open MPI and MPICH.
# shellcheck source=tests/clients/mpi.bash
source "$BATS_TEST_DIRNAME/mpi.bash"

@test "Open MPI over UCX" {
  mpicc.openmpi -O1 "$BATS_TEST_DIRNAME/mpi_check.c" -o mpi_check
  check_mpi mpirun.openmpi "${over_ucx[@]}"
}

@test "Open MPI over libfabric" {
  mpicc.openmpi -O1 "$BATS_TEST_DIRNAME/mpi_check.c" -o mpi_check
  check_mpi mpirun.openmpi "${over_libfabric[@]}" --mca btl self --mca osc pt2pt
}

@test "MPICH" {
  mpicc.mpich -O1 "$BATS_TEST_DIRNAME/mpi_check.c" -o mpi_check
  UCX_TLS=rc_verbs,ud_verbs,self MPIR_CVAR_NOLOCAL=1 check_mpi mpirun.mpich
}
