#include "server/agent/unwind_guard.h"

#include <pthread.h>
#include <unistd.h>

namespace gpukeeper::agent {
namespace {

void Park(void* before_parking) {
  (*static_cast<std::function<void()>*>(before_parking))();
  while (true) pause();
}

}  // namespace

void RunWithoutUnwinding(const std::function<void()>& body, std::function<void()> before_parking) {
  pthread_cleanup_push(Park, &before_parking);
  body();
  pthread_cleanup_pop(0);
}

}  // namespace gpukeeper::agent
