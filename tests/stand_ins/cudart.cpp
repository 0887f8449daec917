// A stand-in for the CUDA runtime, for exported launchers to link against. It hands each launch to the test.
#include <cuda_runtime_api.h>

#include <cstring>
#include <map>
#include <string>

namespace {

struct Kernel {
  std::string name;
  const char* ptx = nullptr;
  size_t most_shared_bytes = 48 * 1024;
};

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes = 0;
  void* stream = nullptr;
};

std::map<const void*, Kernel>& kernels() {
  static std::map<const void*, Kernel> by_stub;
  return by_stub;
}

Configuration pushed;
cudaError_t last_error = cudaSuccess;

}  // namespace

extern "C" {

// Returns a cudaError_t.
int (*on_launch)(const char* ptx, const char* entry, const dim3* grid, const dim3* block, size_t shared_bytes,
                 void** arguments, void* stream);

// Calls that method of the stand-in GPU.
size_t (*on_call)(const char* method, size_t, size_t, size_t);

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  *pointer = reinterpret_cast<void*>(on_call("allocate", bytes, 0, 0));
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return cudaError_t(on_call("copy", size_t(to), size_t(from), bytes));
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return cudaError_t(on_call("fill", size_t(to), value, bytes));
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  *value = int(on_call("attribute", which, 0, 0));
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  *stream = cudaStream_t(on_call("keep", 0, 0, 0));
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return cudaError_t(on_call("begin_capture", size_t(stream), 0, 0));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = cudaGraph_t(on_call("end_capture", size_t(stream), 0, 0));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* replay, cudaGraph_t graph, unsigned long long) {
  *replay = cudaGraphExec_t(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t replay, cudaStream_t) {
  return cudaError_t(on_call("replay", size_t(replay), 0, 0));
}

cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaFree(void*) { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "a failure of the stand-in GPU"; }

// The handle is the PTX, which an uncompressed fat binary holds as text.
void** __cudaRegisterFatBinary(void* wrapper) {
  const char* image = static_cast<const char**>(wrapper)[1];
  const size_t size = reinterpret_cast<const size_t*>(image)[1];
  return static_cast<void**>(memmem(image, size, ".version", 8));
}

void __cudaRegisterFunction(void** handle, const char* stub, char*, const char* name) {
  kernels()[stub] = {name, reinterpret_cast<const char*>(handle)};
}

void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  pushed = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void** stream) {
  *grid = pushed.grid, *block = pushed.block, *shared_bytes = pushed.shared_bytes, *stream = pushed.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               void* stream) {
  const Kernel& kernel = kernels().at(stub);
  if (shared_bytes > kernel.most_shared_bytes) return last_error = cudaErrorInvalidValue;
  const int status =
      on_launch(kernel.ptx, kernel.name.c_str(), &grid, &block, shared_bytes, arguments, stream);
  return last_error = static_cast<cudaError_t>(status);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* given, const void* stub, void** arguments) {
  if (given->numAttrs != 1 || given->attrs->id != cudaLaunchAttributeProgrammaticStreamSerialization)
    return cudaErrorNotSupported;
  if (given->attrs->val.programmaticStreamSerializationAllowed)
    on_call("allow_early_start", size_t(kernels().at(stub).ptx), 0, 0);
  return __cudaLaunchKernel(stub, given->gridDim, given->blockDim, arguments, given->dynamicSmemBytes,
                            given->stream);
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaErrorInvalidValue;
  kernels().at(stub).most_shared_bytes = value;
  return cudaSuccess;
}

void* encode_tensor_map;  // the test sets it

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** found, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  *found = std::strcmp(name, "cuTensorMapEncodeTiled") ? nullptr : encode_tensor_map;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}
}
