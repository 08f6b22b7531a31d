// A thread for calls that may never return, so that whoever needs their result can give up.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <thread>

namespace ddplint::runtime {

class CallThread {
public:
  CallThread() {
    std::thread([queue = queue_] { queue->serve(); }).detach();
  }
  /// Does not wait. The thread ends after its last call, which must own all that it uses.
  ~CallThread() { queue_->push({}); }
  CallThread(const CallThread &) = delete;
  CallThread &operator=(const CallThread &) = delete;

  /// Calls run one after another, in the order of posting.
  template <class Call> std::future<void> post(Call call) {
    std::packaged_task<void()> task(std::move(call));
    std::future<void> result = task.get_future();
    queue_->push(std::move(task));
    return result;
  }

private:
  class Queue {
  public:
    /// An empty task ends the thread.
    void push(std::packaged_task<void()> task) {
      const std::lock_guard lock(mutex_);
      tasks_.push_back(std::move(task));
      filled_.notify_one();
    }

    void serve() {
      for (std::packaged_task<void()> task = pop(); task.valid(); task = pop())
        task();
    }

  private:
    std::packaged_task<void()> pop() {
      std::unique_lock lock(mutex_);
      filled_.wait(lock, [&] { return !tasks_.empty(); });
      std::packaged_task<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      return task;
    }

    std::mutex mutex_;
    std::condition_variable filled_;
    std::deque<std::packaged_task<void()>> tasks_;
  };

  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

} // namespace ddplint::runtime
