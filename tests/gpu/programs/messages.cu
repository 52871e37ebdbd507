// Decrypts 100 messages: `messages WHICH FAULT [WORDS]`, as tests/opencl/messages.py does, beside healthy kernels
// whose outputs vary: float atomics, slots handed out by atomics, two streams in one buffer, a key in constant memory.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

__constant__ unsigned salt;

__global__ void stage(unsigned value) {
    extern __shared__ volatile unsigned tile[];
    for (int i = threadIdx.x; i < 12 * 1024; i += blockDim.x) tile[i] = value;
}

__global__ void decrypt(const unsigned *message, unsigned *text, unsigned key) {
    extern __shared__ volatile unsigned tile[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    text[i] = (message[i] ^ key) * 2654435761u + (i == 9 && tile[0] == 0xBAD);
}

__global__ void salted(const unsigned *message, unsigned *text) { text[threadIdx.x] = message[threadIdx.x] + salt; }

__global__ void add_up(const unsigned *message, float *sum) {
    atomicAdd(sum, message[blockIdx.x * blockDim.x + threadIdx.x] * 1e-9f);
}

__global__ void append(const unsigned *message, unsigned *count, unsigned *list) {
    list[atomicAdd(count, 1)] = message[blockIdx.x * blockDim.x + threadIdx.x];
}

__global__ void half(unsigned *both, int from, unsigned value) { both[from + threadIdx.x] = value; }

int main(int count, char **words) {
    std::string which = words[1], fault = words[2];
    int size = count > 3 ? atoi(words[3]) : 1 << 14, wrong = 0;
    unsigned *message, *text, *other, *counter, *list, *both;
    float *sum;
    for (unsigned **buffer : {&message, &text, &other, &list, &both}) cudaMalloc(buffer, 4 * size), cudaMemset(*buffer, 0, 4 * size);
    cudaMalloc(&counter, 4), cudaMalloc(&sum, 4);
    cudaStream_t streams[2];
    for (cudaStream_t &stream : streams) cudaStreamCreate(&stream);
    std::vector<unsigned> sent(size), got(size);
    for (unsigned number = 0; number < 100; number++) {
        unsigned state = which == "same" ? 1 : which == "few" ? 1 + number * number % 7 : 1 + number;
        for (unsigned &word : sent) word = state = state * 1664525 + 1013904223;
        cudaMemcpy(message, sent.data(), 4 * size, cudaMemcpyHostToDevice);
        stage<<<2048, 256, 48 << 10>>>(fault == "local" && number == 57 ? 0xBAD : 0);
        decrypt<<<size / 256, 256, 48 << 10>>>(message, text, 7 + (fault == "key" && number == 57));
        unsigned new_salt = number == 80;
        cudaMemset(sum, 0, 4), cudaMemset(counter, 0, 4);
        add_up<<<size / 256, 256>>>(message, sum);
        append<<<size / 256, 256>>>(message, counter, list);
        for (int i = 0; i < 2; i++) half<<<1, 256, 0, streams[i]>>>(both, 256 * i, number % 2);
        cudaMemcpyToSymbol(salt, &new_salt, 4);
        salted<<<1, 256>>>(message, other);
        new_salt = 0;
        cudaMemcpyToSymbol(salt, &new_salt, 4);
        cudaMemcpy(got.data(), text, 4 * size, cudaMemcpyDeviceToHost);
        wrong += got[9] != (sent[9] ^ 7) * 2654435761u;
    }
    printf("%d wrong\n", wrong);
    return cudaDeviceSynchronize() != cudaSuccess;
}
