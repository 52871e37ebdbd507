// For a real GPU. Usage: racing_streams racy | ordered | chunks | readers. Only the first has a race.
#include <cstdio>
#include <cstring>

const int N = 1 << 20;

__global__ void produce(float *out, int offset) { out[offset + blockIdx.x * blockDim.x + threadIdx.x] += 1; }

__global__ void consume(float *in, float *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[i] * 2 + 1;
}

int main(int, char **argv) {
    auto is = [&](const char *name) { return !strcmp(argv[1], name); };
    float *a, *b, *c, *host;
    cudaMalloc(&a, N * 4), cudaMalloc(&b, N * 4), cudaMalloc(&c, N * 4), cudaMallocHost(&host, N * 4);
    for (int i = 0; i < N; i++) host[i] = i;
    cudaStream_t streams[4];
    for (auto &stream : streams) cudaStreamCreate(&stream);
    cudaEvent_t done;
    cudaEventCreate(&done);
    cudaMemset(a, 0, N * 4);
    if (is("chunks")) {
        for (int i = 0; i < 4; i++) {
            int offset = i * N / 4;
            cudaMemcpyAsync(a + offset, host + offset, N, cudaMemcpyHostToDevice, streams[i]);
            produce<<<N / 1024, 256, 0, streams[i]>>>(a, offset);
            cudaMemcpyAsync(host + offset, a + offset, N, cudaMemcpyDeviceToHost, streams[i]);
        }
    } else if (is("readers")) {
        consume<<<N / 256, 256, 0, streams[0]>>>(a, b);
        consume<<<N / 256, 256, 0, streams[1]>>>(a, c);
    } else {
        produce<<<N / 256, 256, 0, streams[0]>>>(a, 0);
        cudaEventRecord(done, streams[0]);
        if (is("ordered")) cudaStreamWaitEvent(streams[1], done);
        consume<<<N / 256, 256, 0, streams[1]>>>(a, b);
    }
    cudaMemcpy(host, b, N * 4, cudaMemcpyDeviceToHost);
    printf("%g\n", host[N - 1]);
    return (is("racy") || is("ordered")) && host[N - 1] != 3;
}
