# frozen_string_literal: true

require 'fileutils'
require 'json'
require 'shellwords'
require 'tmpdir'
require 'yaml'

Encoding.default_external = Encoding::UTF_8
Dir[File.join(__dir__, 'support', '*.rb')].sort.each { |file| require file }

RSpec.configure do |config|
  config.disable_monkey_patching!
  config.fail_if_no_examples = true
  config.include Commands, file_path: %r{spec/(acceptance|mount|server)}
  config.before(:each, :puppet8) { @puppet8 = true }
  config.after(file_path: %r{spec/(acceptance|mount|server)}) { remove_home }
  config.after(:suite) { Lab.stop_all }
end
