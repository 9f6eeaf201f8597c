# frozen_string_literal: true

module PuppetX
  module Tautline
    # Finds the File resources of a catalog that write what the executable reads.
    class Files
      # @param catalog [Puppet::Resource::Catalog, nil]
      def initialize(catalog)
        @catalog = catalog
        @at = {}
      end

      # @return [Array<Puppet::Type>] those of the settings and the kubeconfigs
      def settings
        @settings ||= begin
          paths = %w[tautline.yaml kubernetes.conf].map { |name| File.join(Puppet[:confdir], name) }
          paths += [*ENV.fetch('TAUTLINE_CONFIG', nil), *ENV.fetch('KUBECONFIG', '').split(File::PATH_SEPARATOR)]
          paths.map { |path| @catalog&.resource(:file, path) }.compact
        end
      end

      # @return [Puppet::Type, nil] that of the one file of targets that the executable reads
      def targets
        path = ENV.fetch('TAUTLINE_CONFIG', '')
        @catalog&.resource(:file, path.empty? ? File.join(Puppet[:confdir], 'tautline.yaml') : path)
      end

      # @param path [String]
      # @return [Array<Puppet::Type>] the File of a path, one above it that copies a whole tree, and
      #   if the path ends in a slash, those under it
      def at(path)
        @all ||= @catalog.resources.grep(Puppet::Type.type(:file))
        @at[path] ||= @all.select { |file| writes?(file, path) }
      end

      private

      def writes?(file, path)
        own, other = [path, file[:path]].map { |each| File.join(each, '') }
        other == own || (path == own && other.start_with?(own)) ||
          (file[:source] && file[:recurse] && own.start_with?(other))
      end
    end
  end
end
