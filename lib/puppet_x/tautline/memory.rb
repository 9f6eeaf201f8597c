# frozen_string_literal: true

require 'securerandom'

module PuppetX
  module Tautline
    # What Puppet keeps for the executable between runs. None of it is a value, and no write depends on it.
    class Memory
      # Stands in Puppet's transaction store beside the names of a resource's properties.
      BASELINE = 'tautline baseline'
      private_constant :BASELINE

      def initialize
        @stored = {}
      end

      # Puppet's state outlasts a resource's title, and `puppet apply` has it too.
      #
      # @return [Hash{String => Array<String>}] where things have ever had Sensitive values
      def sensitive
        Puppet::Util::Storage.cache(:tautline)
      end

      # Takes a resource's baseline over from the last run. Puppet would drop it if the resource failed.
      #
      # @param resource [Puppet::Type]
      # @param store [Puppet::Transaction::Persistence]
      # @return [void]
      def carry(resource, store)
        @store = store
        put([resource.type.to_s, resource.title], resource.ref, store.get_system_value(resource.ref, BASELINE))
      end

      # @param id [Array(String, String)] a resource's type and title
      # @return [Hash] the fields of a request that let the executable tell drift, if Puppet reports that
      def recall(id)
        @stored.key?(id) ? { baseline: { key: key, last: @stored[id].last } } : {}
      end

      # @param id (see #recall)
      # @param report [Hash] the resource's own report in the protocol
      # @return [void]
      def keep(id, report)
        sensitive.merge!(report.fetch('sensitive', {}))
        put(id, @stored[id].first, report['baseline']) if report.key?('baseline')
      end

      private

      def put(id, ref, baseline)
        @stored[id] = [ref, baseline]
        @store.set_system_value(ref, BASELINE, baseline) if baseline
      end

      # A baseline has digests of secrets, and the store is for a whole group to read. With a new key, every change
      # is intentional for one run.
      def key
        @key ||= begin
          file = File.join(Puppet[:statedir], 'tautline.key')
          Puppet::FileSystem.replace_file(file, 0o600) { |it| it.write(SecureRandom.hex(32)) } unless File.size?(file)
          File.read(file)
        rescue SystemCallError => e
          Puppet.warning("Tautline can't tell corrective changes from intentional ones: #{e.message}")
          SecureRandom.hex(32)
        end
      end
    end
  end
end
