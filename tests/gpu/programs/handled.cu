// Usage: handled FAULT WAIT. Prints what a program that checks its errors sees after a kernel fault.
#include <cassert>
#include <cstdio>
#include <string>

__global__ void read_far(int *values, long long at) { values[threadIdx.x] = values[at]; }
__global__ void store_far(int *values, long long at) { values[at] = 1; }
__global__ void read_askew(char *bytes, int *out) { *out = *(int *)(bytes + 1); }
__global__ void check(int value) { assert(value == 0); }
__global__ void stop(int value) {
    if (value) __trap();
}
__global__ void mark(int *seen) { *seen = 1; }

int main(int, char **argv) {
    std::string fault = argv[1], wait = argv[2];
    int *values, *seen, first;
    cudaStream_t stream;
    cudaEvent_t event;
    cudaMalloc(&values, 4096);
    cudaHostAlloc(&seen, sizeof *seen, cudaHostAllocMapped);
    cudaStreamCreate(&stream);
    cudaEventCreate(&event);
    mark<<<1, 1, 0, stream>>>(seen);
    cudaDeviceSynchronize();
    *seen = 0;

    if (fault == "read") read_far<<<4, 64, 0, stream>>>(values, 1LL << 38);
    if (fault == "store") store_far<<<1, 1, 0, stream>>>(values, 1LL << 38);
    if (fault == "askew") read_askew<<<1, 1, 0, stream>>>((char *)values, values);
    if (fault == "assert") check<<<1, 1, 0, stream>>>(1);
    if (fault == "trap") stop<<<1, 1, 0, stream>>>(1);
    if (fault == "none") store_far<<<1, 1, 0, stream>>>(values, 1);

    cudaError_t error = cudaSuccess;
    if (wait == "later") mark<<<1, 1, 0, stream>>>(seen);
    if (wait == "later" || wait == "stream") error = cudaStreamSynchronize(stream);
    if (wait == "device") error = cudaDeviceSynchronize();
    if (wait == "copy") error = cudaMemcpy(&first, values, sizeof first, cudaMemcpyDeviceToHost);
    if (wait == "event") cudaEventRecord(event, stream), error = cudaEventSynchronize(event);
    if (wait == "poll")
        while ((error = cudaStreamQuery(stream)) == cudaErrorNotReady) {
        }
    printf("wait %d, later work ran %d, ", error, *seen);
    printf("then %d, ", cudaMalloc(&values, 4));
    printf("and %d\n", cudaDeviceSynchronize());
    return error ? 7 : 0;
}
