# frozen_string_literal: true

require 'json'
require 'open3'
require 'rspec-puppet'
require_relative 'executable'

module PuppetX
  module Tautline
    # Required from a spec_helper, this makes rspec-puppet fail to compile a catalog that
    # `tautline validate` refuses. Puppet itself never loads it.
    module Validation
      def catalog(*)
        super.tap { |compiled| Validation.check(compiled) }
      end

      # @param catalog [Puppet::Resource::Catalog]
      # @return [void]
      # @raise [Puppet::Error]
      def self.check(catalog)
        return if catalog.resources.none? { |resource| own?(resource.type) }

        executable = Executable.find or raise Puppet::Error, Executable.missing
        json = Puppet.override(rich_data: true) { JSON.generate(catalog.to_data_hash, max_nesting: false) }
        _, errors, status = Open3.capture3([executable, 'tautline'], 'validate', '-', stdin_data: json)
        raise Puppet::Error, errors.force_encoding(Encoding::UTF_8).gsub(/^error: /, '') unless status.success?
      end

      # @param type [String]
      # @return [Boolean]
      def self.own?(type)
        File.exist?(File.expand_path("../../puppet/type/#{type.downcase}.rb", __dir__))
      end
    end
  end
end

RSpec::Puppet::Adapters::Base.prepend(PuppetX::Tautline::Validation)
