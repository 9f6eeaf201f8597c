# frozen_string_literal: true

module PuppetX
  module Tautline
    # Finds the tautline executable.
    module Executable
      INSTALLED = ['/usr/bin/tautline', '/usr/local/bin/tautline'].freeze
      BUNDLED = File.expand_path('../../../files/tautline', __dir__)

      module_function

      # @return [String, nil]
      def find
        candidates.find { |path| File.file?(path) && File.executable?(path) }
      end

      # @return [Array] something that changes when another executable would be found
      def stamp
        path = find
        [path, path && File.ctime(path)]
      end

      # @return [String]
      def missing
        return "TAUTLINE_BIN names #{chosen}, which is not an executable file" if chosen

        "The tautline executable is not installed: it is not #{INSTALLED.join(' or ')}, on PATH, or #{BUNDLED}. " \
          'Include the tautline class, or set TAUTLINE_BIN.'
      end

      def chosen
        ENV.fetch('TAUTLINE_BIN', '').then { |path| path unless path.empty? }
      end

      def candidates
        return [chosen] if chosen

        folders = ENV.fetch('PATH', '').split(File::PATH_SEPARATOR).select { |folder| folder.start_with?('/') }
        INSTALLED + folders.map { |folder| File.join(folder, 'tautline') } + [BUNDLED]
      end
    end
  end
end
