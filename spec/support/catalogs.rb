# frozen_string_literal: true

# rspec-puppet, loaded only by the specs that compile catalogs in this process.
module Catalogs
  def self.prepare
    @prepare ||= begin
      # First, as rspec-puppet's own `require` can't activate the gems that this needs.
      require 'puppet'
      require 'puppet/resource_api'
      require 'rspec-puppet'
      modules = Dir.mktmpdir('modules')
      File.symlink(Lab::ROOT, File.join(modules, 'tautline'))
      RSpec.configure do |config|
        config.setup_fixtures = false
        config.module_path = modules
        config.environmentpath = modules
        config.facter_implementation = :rspec if config.respond_to?(:facter_implementation=)
        config.after(:suite) { FileUtils.rm_rf(modules) }
      end
    end
  end
end
