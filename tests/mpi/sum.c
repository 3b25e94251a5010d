/* Each rank prints the size of its world and the sum of all ranks. With an argument, rank 1 first
 * does as that says: "abort" or "crash". */

#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **words) {
    int rank, size, sum;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (count > 1 && rank == 1) {
        if (strcmp(words[1], "abort") == 0) MPI_Abort(MPI_COMM_WORLD, 7);
        raise(SIGKILL);
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("size %d sum %d\n", size, sum);
    return MPI_Finalize();
}
