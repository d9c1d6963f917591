// Runs a partition that the jit backend compiled, without Python. The arguments are files, which it works on in place:
// the table, the positions of its function words, the arena, the constants, the inputs and the outputs.
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef void Function(void*, void*);
Function fill, move, KERNELS;
void run_table(void** context);

// Python's threads, which the runtime uses.
long PyThread_start_new_thread(void* (*work)(void*), void* argument) {
    pthread_t thread;
    return pthread_create(&thread, 0, work, argument) ? -1 : thread;
}
sem_t* PyThread_allocate_lock(void) {
    sem_t* lock = malloc(sizeof *lock);
    sem_init(lock, 0, 1);
    return lock;
}
int PyThread_acquire_lock(sem_t* lock, int waits) { return !(waits ? sem_wait(lock) : sem_trywait(lock)); }
void PyThread_release_lock(sem_t* lock) { sem_post(lock); }

static void* mapped(const char* path, long* nbytes) {
    int file = open(path, O_RDWR);
    *nbytes = lseek(file, 0, SEEK_END);
    return mmap(0, *nbytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

int main(int count, char** paths) {
    Function* functions[] = {fill, move, KERNELS};
    long nbytes, *table = mapped(paths[1], &nbytes), *positions = mapped(paths[2], &nbytes);
    for (long k = 0; k < nbytes / 8; k++) table[positions[k]] = (long)functions[table[positions[k]]];
    void** context = calloc(count, sizeof *context);
    context[0] = table;
    context[1] = calloc(1, 4096);  // the pool
    for (int k = 3; k < count; k++) context[k] = mapped(paths[k], &nbytes);
    run_table(context);
    return *(int*)context[3];  // the status word
}
