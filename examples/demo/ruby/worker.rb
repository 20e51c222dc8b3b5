# frozen_string_literal: true

# Usage: worker.rb URL FILE ROUNDS locked|unlocked
require "lockspan"

def add_one(file)
  number = Integer(File.read(file))
  sleep 0.002
  File.write("#{file}.#{Process.pid}", number + 1)
  File.rename("#{file}.#{Process.pid}", file)
end

url, file, rounds, mode = ARGV
Lockspan.connect(url) do |client|
  mutex = client.mutex("lockspan-demo")
  Integer(rounds).times { mode == "locked" ? mutex.synchronize { add_one(file) } : add_one(file) }
end
