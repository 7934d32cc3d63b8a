/* Each rank says which node it runs on, and all of them add up their numbers. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d on node %s: sum %d\n", rank, getenv("_CONDOR_PROCNO"), sum);
    return MPI_Finalize();
}
