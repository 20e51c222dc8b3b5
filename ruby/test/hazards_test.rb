# frozen_string_literal: true

require_relative "helper"
require "open3"

# Interrupts, the global lock, the collector, fork and exit.
class HazardsTest < LockspanTest
  class Stop < StandardError; end

  INTERRUPT_COUNT = Integer(ENV.fetch("LOCKSPAN_INTERRUPTS", 350))

  # Functions are attached without `blocking`, so this sleeps holding the global lock.
  module Libc
    extend FFI::Library
    ffi_lib FFI::Library::LIBC
    attach_function :sleep, [:uint], :uint
    attach_function :ualarm, %i[uint uint], :uint
  end

  # A minimal fiber scheduler.
  class Scheduler
    def initialize = @waiting = {}
    def fiber(&) = Fiber.new(&).tap(&:resume)
    def block(*) = raise(NotImplementedError)
    alias unblock block
    alias kernel_sleep block

    def io_wait(io, events, _timeout)
      @waiting[io] = Fiber.current
      Fiber.yield
      events
    end

    def raise_in_waiting_fibers(error)
      @waiting.shift.last.raise(error) until @waiting.empty?
    end

    def close
      IO.select(@waiting.keys).first.each { |io| @waiting.delete(io).resume } until @waiting.empty?
    end
  end

  def test_bad_input_names_its_cause
    lock = client.mutex(key)
    {
      "must be a String, not NilClass" => -> { client.mutex(nil) },
      "cannot be converted to UTF-8" => -> { client.mutex("\xff") },
      "number of seconds" => -> { lock.acquire(timeout: "5") },
      "not negative" => -> { lock.acquire(timeout: -1) },
      "NaN" => -> { client.claim(key, Float::NAN) },
      "only a semaphore" => -> { lock.acquire(permits: 2) },
      "permits must be a 64-bit Integer" => -> { client.semaphore(key, 2**70) },
      "requires a block" => -> { lock.synchronize }
    }.each { |cause, call| assert_includes assert_raises(Lockspan::InvalidArgument, &call).message, cause }
  end

  def test_every_kind_of_error_has_its_class
    codes = %w[Timeout Lost Unavailable Denied InvalidArgument NotOwner Deadlock Limit Cancelled Closed
               Internal]
    assert_equal(codes, Lockspan.const_get(:ERRORS).map { |error| error.new.code })
  end

  def test_a_wait_lets_the_holding_thread_run
    waiter = client.mutex(key).synchronize do
      start_thread { client.mutex(key).synchronize { :granted } }.tap { wait_for_waiters(1) }
    end
    assert_equal :granted, waiter.value
  end

  def test_fibers_of_one_scheduler_exclude_each_other
    steps = []
    Thread.new do
      Fiber.set_scheduler(Scheduler.new)
      5.times do
        Fiber.schedule do
          client.mutex(key).synchronize do
            steps << :enter
            client.inspect(key)
            steps << :leave
          end
        end
      end
    end.join
    assert_equal %i[enter leave] * 5, steps
  end

  def test_no_lock_is_lost_while_the_global_lock_is_held_for_three_leases
    Lockspan.connect(build_url("lease=2s")) do |short_lease_client|
      guard = short_lease_client.mutex(key).acquire
      waiter = start_thread { short_lease_client.mutex(key).synchronize(max_hold: TIMEOUT) { :granted } }
      wait_for_waiters(1)
      # `max_hold` expires during the stall, so the loss must be processed without the GVL.
      short_lease_client.mutex("#{key}-due").acquire(max_hold: 1).on_lost { nil }
      remaining_seconds = 6
      remaining_seconds = Libc.sleep(remaining_seconds) while remaining_seconds.positive?
      assert_predicate guard, :held?
      guard.release
      assert_equal :granted, waiter.value
    end
  end

  def test_timeout_and_kill_leave_nothing
    other.mutex(key).synchronize do
      assert_raises(Timeout::Error) { Timeout.timeout(0.2) { client.mutex(key).acquire } }
      wait_for_waiters(0)
      start_thread { client.mutex(key).acquire }.tap { wait_for_waiters(1) }.kill.join
      wait_for_waiters(0)
    end
    holder = start_thread { client.mutex(key).synchronize { sleep } }
    wait_until { other.inspect(key).holders.any? }
    holder.kill.join
    assert_no_tickets_remain
  end

  def test_acquires_interrupted_near_their_grant_leave_nothing
    iteration_count = Integer(ENV.fetch("LOCKSPAN_CANCELS", 10_000)) / 4
    threads = Array.new(4) do |thread_index|
      Thread.new do
        interrupt_near_the_grant("#{key}-#{thread_index / 2}", iteration_count)
      end
    end
    assert_equal %i[granted interrupted], threads.flat_map(&:value).uniq.sort
    assert_no_tickets_remain
  end

  def test_a_signal_handler_that_raises_in_a_block_form_leaks_nothing
    assert_block_forms_leak_nothing { |delay, work| raise_from_signal_handler(delay) { loop(&work) } }
  end

  def test_thread_raise_in_a_block_form_leaks_nothing
    assert_block_forms_leak_nothing do |delay, work|
      thread = start_thread { loop(&work) }
      sleep delay
      thread.raise(Stop)
      assert_raises(Stop) { thread.join }
    end
  end

  def test_thread_kill_in_a_block_form_leaks_nothing
    assert_block_forms_leak_nothing do |delay, work|
      start_thread { loop(&work) }.tap { sleep delay }.kill.join
    end
  end

  def test_timeout_in_a_block_form_leaks_nothing
    assert_block_forms_leak_nothing do |delay, work|
      assert_raises(Timeout::Error) { Timeout.timeout(delay) { loop(&work) } }
    end
  end

  def test_an_interrupted_release_in_an_ensure_clause_still_releases
    each_random_delay(INTERRUPT_COUNT, 0.0003) do |delay|
      guard = client.mutex(key).acquire
      raise_from_signal_handler(nil) do
        Libc.ualarm((delay * 1e6).ceil, 0)
      ensure
        guard.release
      end
      refute_predicate guard, :held?
    end
    assert_no_tickets_remain
  end

  # As with Mutex#lock, the result is lost if the exception arrives while the call is returning.
  def test_an_interrupted_call_without_a_block_leaks_only_as_it_returns
    each_random_delay(INTERRUPT_COUNT, 0.001) do |delay, index|
      lock = client.mutex("#{key}/#{index}")
      guard = nil
      # Ruby handles interrupts at a jump, so no conditional may lie between a call and its assignment.
      calls = [proc { guard = lock.acquire }, proc { guard = lock.try_acquire }]
      error = raise_from_signal_handler(delay, &calls[index % 2])
      guard&.release
      next if client.stats.held.zero?

      assert_includes %w[acquire_without_block acquire_guard acquire try_acquire],
                      get_interrupted_method(error)
      other.force_release("#{key}/#{index}")
      wait_until { client.stats.held.zero? }
    end
    assert_no_tickets_remain
  end

  def test_an_interrupted_claim_is_undone
    expected_names = []
    each_random_delay(INTERRUPT_COUNT / 4, 0.001) do |delay, index|
      name = "#{key}/#{index}"
      id = nil
      error = raise_from_signal_handler(delay) { id = client.claim(name, 600) }
      is_returning = %w[end_call call claim].include?(get_interrupted_method(error))
      expected_names << name if id || is_returning
    end
    wait_until { (other.records(key).map(&:name) - expected_names).empty? }
  end

  def test_a_signal_handler_can_lock_and_release
    guard = client.mutex(key).acquire
    results = []
    previous_handler = trap("USR1") do
      guard.release
      results << client.mutex(key).synchronize { |inner| inner.on_lost { nil }.held? }
    end
    Process.kill("USR1", Process.pid)
    wait_until { results.any? }
    assert_no_tickets_remain
  ensure
    trap("USR1", previous_handler)
  end

  def test_stopping_a_fiber_ends_its_wait
    scheduler = Scheduler.new
    errors = []
    other.mutex(key).synchronize do
      Thread.new do
        Fiber.set_scheduler(scheduler)
        Fiber.schedule { errors << assert_raises(Stop) { client.mutex(key).synchronize { flunk } } }
        scheduler.raise_in_waiting_fibers(Stop)
      end.join
      wait_for_waiters(0)
    end
    assert_equal 1, errors.size
  end

  def test_a_killed_thread_leaks_nothing_of_its_suspended_fibers
    thread = start_thread do
      Fiber.set_scheduler(Scheduler.new)
      2.times { Fiber.schedule { client.mutex(key).synchronize { IO.pipe.first.wait_readable } } }
      Fiber.scheduler.close
    end
    wait_for_waiters(1)
    thread.kill until thread.join(0.01)
    assert_no_tickets_remain
  end

  def test_a_discarded_guard_and_client_stay_held
    Thread.new { Lockspan.connect(URL).mutex(key).acquire && nil }.join
    3.times { GC.start }
    assert_nil other.mutex(key).try_acquire(max_hold: 1)
    assert_equal 1, other.force_release(key).size
  end

  def test_a_child_can_lock_but_cannot_release_its_parents_lock
    client.mutex(key).synchronize do |guard|
      guard.on_lost { nil }
      assert_child_succeeds do
        refute_predicate guard, :held?
        guard.release
        assert_nil client.mutex(key).try_acquire
        notifications = Queue.new
        client.mutex("#{key}-child").acquire(max_hold: 0.05).on_lost { notifications << true }
        notifications.pop
        client.close
      end
      assert_equal [guard.token], other.inspect(key).holders.map(&:token)
    end
  end

  def test_a_child_does_not_keep_its_dead_parents_lock
    reader, writer = IO.pipe
    assert_child_succeeds do
      Lockspan.connect(build_url("lease=4s")).mutex(key).acquire
      fork do
        writer.close
        reader.read
        exit!
      end
    end
    assert client.mutex(key).synchronize(timeout: TIMEOUT, &:held?)
  ensure
    writer.close
  end

  def test_ruby_exits_quietly_with_an_open_client_a_holder_and_a_waiter
    output, status = Timeout.timeout(TIMEOUT) { Open3.capture2e(RbConfig.ruby, "-e", <<~RUBY, URL, key) }
      require "lockspan"
      client = Lockspan.connect(ARGV[0])
      client.mutex("\#{ARGV[1]}-evicted").acquire.on_lost { nil }
      client.force_release("\#{ARGV[1]}-evicted")
      2.times { Thread.new { client.mutex(ARGV[1]).synchronize { sleep } } }
      sleep 0.005 until client.inspect(ARGV[1]).waiters.any?
    RUBY
    assert_equal ["", 0], [output, status.exitstatus]
  end

  def test_ruby_exits_quietly_with_threads_in_blocking_calls
    3.times do |index|
      assert_equal ["", 0], run_script(<<~RUBY)
        cycles = Queue.new
        #{index + 1}.times { Thread.new { loop { client.mutex(key).synchronize { cycles << true } } } }
        10.times { cycles.pop }
      RUBY
      assert_empty other.list(key)
    end
  end

  def test_exit_frees_the_locks_that_are_still_held
    ["", "exit 3", "raise 'failed'", "Process.kill('TERM', Process.pid); sleep"].each do |exit_source|
      output, = run_script(<<~RUBY)
        Thread.new { Lockspan.connect(ARGV[0]).mutex("\#{key}-collected").acquire && nil }.join
        GC.start
        puts client.mutex(key).acquire.held?
        #{exit_source}
      RUBY
      assert_match(/^true$/, output)
      assert_empty other.list(key), exit_source
    end
  end

  def test_exit_frees_no_lock_before_the_last_code_that_may_use_it
    assert_equal ["at_exit: true\nthread: true\n", 0], run_script(<<~RUBY, before_require: <<~FIRST)
      $guard = client.mutex(key).acquire
      thread = Thread.new do
        sleep
      ensure
        puts "thread: \#{$guard.held?}"
      end
      Thread.pass until thread.stop?
    RUBY
      at_exit { puts "at_exit: \#{$guard.held?}" }
    FIRST
    assert_empty other.list(key)
  end

  def test_the_exit_of_a_child_frees_only_its_own_locks
    assert_equal ["true\n1\n", 0], run_script(<<~RUBY)
      guard = client.mutex(key).acquire
      Process.wait(fork { client.mutex("\#{key}-child").acquire })
      puts guard.held?, client.list(key).size
    RUBY
  end

  def test_a_daemon_can_lock_and_holds_nothing_of_its_parents
    assert_equal ["false\nLost\ntrue\n", 0], run_script(<<~RUBY)
      guard = client.mutex("\#{key}-parent").acquire.on_lost { nil }
      Process.daemon(true, true)
      losses = Queue.new
      client.mutex(key).acquire(max_hold: 0.01).on_lost { |error| losses << error.code }
      puts guard.held?, losses.pop, client.mutex("\#{key}-daemon").acquire.held?
    RUBY
    assert_empty other.list("#{key}-daemon")
  end

  def test_the_end_of_a_connect_block_waits_for_another_thread_to_release
    resume = Queue.new
    holder = nil
    closer = start_thread do
      Lockspan.connect(URL) do |scoped|
        holder = start_thread { scoped.mutex(key).synchronize { |guard| resume.pop && guard.held? } }
        wait_until { other.inspect(key).holders.any? }
        waiter = start_thread { scoped.mutex(key).acquire }
        wait_for_waiters(1)
        @waiter = waiter
      end
    end
    wait_until { @waiter }
    assert_raises(Lockspan::Closed) { @waiter.join }
    assert_nil other.mutex(key).try_acquire
    resume << true
    assert holder.value
    closer.join
    assert_no_tickets_remain
  end

  def test_the_end_of_a_connect_block_frees_the_locks_of_the_only_thread
    assert_equal ["false\n0\n", 0], run_script(<<~RUBY)
      guard = Lockspan.connect(ARGV[0]) { |scoped| scoped.mutex(key).acquire }
      puts guard.held?, client.list(key).size
    RUBY
  end

  def test_ctrl_c_ends_a_wait
    client.mutex(key).synchronize do
      child = fork do
        trap("INT", "DEFAULT")
        client.mutex(key).acquire
      rescue Interrupt
        exit!(client.close.nil?)
      end
      wait_for_waiters(1)
      Process.kill("INT", child)
      assert_predicate Timeout.timeout(TIMEOUT) { Process.wait2(child) }.last, :success?
    end
  end

  private

  # Returns the output and exit code of a new Ruby process, which has `client` and `key`.
  def run_script(source, before_require: "")
    setup = "require 'lockspan'; client = Lockspan.connect(ARGV[0]); key = ARGV[1]"
    script = [before_require, setup, source].join("\n")
    output, status = Timeout.timeout(TIMEOUT) { Open3.capture2e(RbConfig.ruby, "-e", script, URL, key) }
    [output, status.exitstatus]
  end

  def each_random_delay(count, max_delay)
    random = Random.new(count)
    count.times { |index| yield random.rand(1e-6..max_delay), index }
  end

  def create_block_forms
    mutex = client.mutex(key)
    rwlock = client.rwlock(key)
    {
      synchronize: proc { mutex.synchronize { nil } },
      try_acquire: proc { mutex.try_acquire { nil } },
      re_entry: proc { mutex.acquire { mutex.synchronize { nil } } },
      rwlock: proc { rwlock.write.synchronize { rwlock.read.synchronize { nil } } },
      semaphore: proc { client.semaphore("#{key}-permits", 3).synchronize(permits: 2) { nil } },
      multi: proc { client.multi(key, "#{key}-second").synchronize { nil } },
      once: proc { client.once("#{key}-#{SecureRandom.hex(6)}", keep: 5) { nil } }
    }
  end

  # The block has to interrupt `work` after `delay`.
  def assert_block_forms_leak_nothing
    forms = create_block_forms
    forms.each_value(&:call)
    descriptor_count = Dir.children("/dev/fd").size
    forms.each do |name, work|
      each_random_delay(INTERRUPT_COUNT / forms.size, 0.002) do |delay|
        yield delay, work
        # The lock of a job is held until its record is written.
        wait_until { client.stats.held.zero? } if name == :once
        assert_equal [0, 0], client.stats.to_h.values_at(:held, :waiting), name
      end
    end
    assert_no_tickets_remain
    assert_operator Dir.children("/dev/fd").size, :<=, descriptor_count + 4
  end

  # Returns the Stop that a signal handler raises after `delay`. With nil, the block sets the alarm.
  def raise_from_signal_handler(delay)
    previous_handler = trap("ALRM") { raise Stop }
    Libc.ualarm((delay * 1e6).ceil, 0) if delay
    yield
    sleep
  rescue Stop => e
    e
  ensure
    trap("ALRM", previous_handler)
  end

  # The first frame is the signal handler's.
  def get_interrupted_method(error) = error.backtrace_locations[1].base_label

  # `max_delay` adapts to the outcomes, so it converges on the grant latency.
  def interrupt_near_the_grant(name, iteration_count)
    random = Random.new(iteration_count)
    max_delay = 0.001
    Array.new(iteration_count) do
      outcome = :interrupted
      thread = start_thread { client.mutex(name).synchronize { outcome = :granted } }
      sleep random.rand(max_delay)
      thread.raise(Stop)
      begin
        thread.join
      rescue Stop
        nil
      end
      max_delay = (max_delay * (outcome == :granted ? 0.9 : 1.1)).clamp(1e-5, 0.1)
      outcome
    end
  end

  def assert_child_succeeds
    child = fork do
      yield
      exit!(true)
    rescue Minitest::Assertion, StandardError => e
      warn e.full_message
      exit!(false)
    end
    assert_predicate Timeout.timeout(TIMEOUT) { Process.wait2(child) }.last, :success?
  end
end
