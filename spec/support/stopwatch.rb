# frozen_string_literal: true

# Adds each spec file's seconds to the file that TAUTLINE_TEST_SECONDS names, for scripts/lab/spec-batches.
RSpec.configure do |config|
  log = ENV.fetch('TAUTLINE_TEST_SECONDS', nil) or next
  seconds = Hash.new(0)
  config.before(:context) { @started = Time.now }
  config.after(:context) { seconds[self.class.file_path.delete_prefix('./')] += Time.now - @started }
  config.after(:suite) { File.write(log, seconds.map { |file, sum| "#{file} #{sum.ceil}\n" }.join, mode: 'a') }
end
