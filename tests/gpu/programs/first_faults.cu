// Programs whose first fault is not the one that shows. Usage: first_faults
// CASE [healthy]
#include <string>

__global__ void clear(char *flags) {
  flags[blockIdx.x * blockDim.x + threadIdx.x] = 0;
}

__global__ void pick(float *out, const float *in, const int *index) {
  out[threadIdx.x] = in[index[threadIdx.x]];
}

__global__ void mirror(int *index) {
  __shared__ int part[256];
  part[threadIdx.x] = 1 << 29;
  __syncthreads();
  // The upper half comes late, so that the race is lost every time.
  for (long long began = clock64();
       threadIdx.x >= 128 && clock64() - began < 200000;) {
  }
  part[threadIdx.x] = threadIdx.x;
  index[threadIdx.x] = part[255 - threadIdx.x];
}

__global__ void shift(int *out, const int *in, int by) {
  out[threadIdx.x] = in[threadIdx.x + by];
}

int main(int count, char **words) {
  std::string name = words[1];
  bool faulty = count < 3;
  char *flags;
  int *index, *other;
  float *in, *out;
  cudaMalloc(&flags, 100), cudaMalloc(&index, 1024), cudaMalloc(&other, 1024);
  cudaMalloc(&in, 1024), cudaMalloc(&out, 1024);
  cudaMemset(in, 0, 1024), cudaMemset(index, 0x20, 1024); // wild indices
  if (name == "overrun")
    clear<<<faulty ? 13 : 12, 8>>>(flags);
  if (name == "race")
    mirror<<<1, 256>>>(faulty ? index : other);
  if (name != "rare")
    pick<<<1, 256>>>(out, in, index);
  for (int launch = 1; name == "rare" && launch <= 12; launch++)
    shift<<<1, 256>>>(other, index, faulty && launch == 7);
  return cudaDeviceSynchronize() != cudaSuccess || name == "rare";
}
