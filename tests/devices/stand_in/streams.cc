// Streams, events and graphs.
#include <thread>
#include <utility>

#include "tests/devices/stand_in/machine.h"

namespace stand_in {
namespace {

struct Event {
  Gpu& gpu;
  std::mutex mutex{};
  Stream* stream = nullptr;
  uint64_t count = 0;
  std::shared_ptr<std::atomic<bool>> reached = std::make_shared<std::atomic<bool>>(true);
};

Event& event_of(CUevent handle) { return *reinterpret_cast<Event*>(handle); }

// What waits for the event as it is recorded now.
Task wait_for(Event& event) {
  const std::lock_guard lock(event.mutex);
  return [stream = event.stream, count = event.count] {
    if (stream != nullptr) stream->run(count);
  };
}

Stream& outside_capture(CUstream handle) {
  Stream& stream = stream_of(handle);
  expect(!stream.capture, "a stream is waited for, or tied to an event, while it captures");
  return stream;
}

using Graph = std::vector<Task>;
using Instance = std::pair<Gpu*, std::shared_ptr<const Graph>>;

}  // namespace

void Stream::add(Task task) {
  if (capture) return capture->push_back(std::move(task));
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  ++added_;
}

uint64_t Stream::added() {
  const std::lock_guard lock(mutex_);
  return added_;
}

void Stream::run(uint64_t count) {
  while (done_ < count) {
    const std::lock_guard running(running_);
    if (done_ >= count) return;
    std::unique_lock lock(mutex_);
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    ++done_;
  }
}

bool Stream::query() {
  const std::lock_guard lock(mutex_);
  if (done_ == added_) return true;
  if (std::exchange(wanted_, added_) != added_) wake_.notify_one();
  if (std::exchange(has_worker_, true)) return false;
  std::thread([this] {
    for (std::unique_lock own(mutex_);; own.lock()) {
      wake_.wait(own, [&] { return done_ < wanted_; });
      const uint64_t wanted = wanted_;
      own.unlock();
      run(wanted);
    }
  }).detach();
  return false;
}

Stream& Gpu::new_stream() {
  const std::lock_guard lock(mutex);
  return streams.emplace_back(*this);
}

void Gpu::run_all() {
  std::unique_lock lock(mutex);
  std::vector<Stream*> all;
  for (Stream& stream : streams) all.push_back(&stream);
  lock.unlock();
  for (Stream* stream : all) stream->run(stream->added());
}

Stream& stream_of(CUstream handle) {
  Gpu& gpu = current_gpu();
  if (handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD)
    return gpu.streams.front();
  auto& stream = *reinterpret_cast<Stream*>(handle);
  expect(&stream.gpu == &gpu, "a stream is not of the current context");
  return stream;
}

extern "C" {

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  STAND_IN_ENTER();
  expect(flags == CU_STREAM_NON_BLOCKING, "it has no streams that wait for the default one");
  *stream = reinterpret_cast<CUstream>(&current_gpu().new_stream());
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle) {
  STAND_IN_ENTER();
  Stream& stream = outside_capture(handle);
  stream.run(stream.added());
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle) {
  STAND_IN_ENTER();
  Stream& stream = stream_of(handle);
  if (stream.capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return stream.query() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  STAND_IN_ENTER();
  *event = reinterpret_cast<CUevent>(new Event{current_gpu()});
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream on) {
  STAND_IN_ENTER();
  Event& event = event_of(handle);
  Stream& stream = outside_capture(on);
  expect(&event.gpu == &stream.gpu, "an event is recorded in another context");
  const std::lock_guard lock(event.mutex);
  event.reached = std::make_shared<std::atomic<bool>>(false);
  stream.add([reached = event.reached] { *reached = true; });
  event.stream = &stream;
  event.count = stream.added();
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent handle) {
  STAND_IN_ENTER();
  const std::lock_guard lock(event_of(handle).mutex);
  return *event_of(handle).reached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  STAND_IN_ENTER();
  wait_for(event_of(event))();
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  STAND_IN_ENTER();
  outside_capture(stream).add(wait_for(event_of(event)));
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode /*mode*/) {
  STAND_IN_ENTER();
  Stream& stream = outside_capture(handle);
  stream.capture.emplace();
  ++stream.gpu.captures;
  is_capturing = true;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  Stream& stream = stream_of(handle);
  expect(stream.capture && std::exchange(is_capturing, false), "the thread has no capture to end");
  Graph tasks = std::exchange(stream.capture, {}).value_or(Graph());
  --stream.gpu.captures;
  *graph = nullptr;
  STAND_IN_ENTER();
  *graph = reinterpret_cast<CUgraph>(new Graph(std::move(tasks)));
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete reinterpret_cast<Graph*>(graph);
  return enter(__func__);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* instance, CUgraph graph,
                                     unsigned long long /*flags*/) {
  STAND_IN_ENTER();
  *instance = reinterpret_cast<CUgraphExec>(
      new Instance(&current_gpu(), std::make_shared<Graph>(*reinterpret_cast<Graph*>(graph))));
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
  delete reinterpret_cast<Instance*>(instance);
  return enter(__func__);
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  STAND_IN_ENTER();
  const auto& [gpu, tasks] = *reinterpret_cast<Instance*>(instance);
  expect(gpu == &current_gpu(), "a graph is launched in another context");
  outside_capture(stream).add([all = tasks] {
    for (const Task& task : *all) task();
  });
  return CUDA_SUCCESS;
}

}  // extern "C"

}  // namespace stand_in
