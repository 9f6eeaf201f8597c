# frozen_string_literal: true

require 'etc'

module PuppetX
  module Tautline
    # Finds the tautline executable.
    module Executable
      INSTALLED = ['/usr/bin/tautline', '/usr/local/bin/tautline'].freeze
      BUNDLED = File.expand_path('../../../files/tautline', __dir__)
      # The architectures that releases are built for, as `uname -m` names them.
      ARCHITECTURES = %w[x86_64 aarch64].freeze

      module_function

      # @return [String, nil]
      def find
        candidates.find { |path| File.file?(path) && File.size?(path) && File.executable?(path) }
      end

      # @return [Array] something that changes when another executable would be found
      def stamp
        path = find
        [path, path && File.ctime(path)]
      end

      # @return [String]
      def missing
        return "TAUTLINE_BIN names #{chosen}, which is not an executable file" if chosen

        "The tautline executable is not installed: it is not #{INSTALLED.join(' or ')}, on PATH, or " \
          "#{bundled.first}. #{advice}"
      end

      def advice
        if ARCHITECTURES.include?(platform)
          return 'Include the tautline class, or set TAUTLINE_BIN. The module from the Forge or Git holds no ' \
                 'executable, so it needs the .deb, the RPM or tautline::downloads.'
        end

        "Releases are built for Linux on #{ARCHITECTURES.join(' and ')}, and this is #{platform}: " \
          'build it with `cargo install`.'
      end

      # @return [String] on Linux, the architecture alone
      def platform
        Etc.uname.values_at(:sysname, :machine).join('-').delete_prefix('Linux-')
      end

      # The executables inside the module. The one without an architecture is the user's own build, or empty.
      def bundled
        ["#{BUNDLED}-#{platform}", BUNDLED]
      end

      def chosen
        ENV.fetch('TAUTLINE_BIN', '').then { |path| path unless path.empty? }
      end

      def candidates
        return [chosen] if chosen

        folders = ENV.fetch('PATH', '').split(File::PATH_SEPARATOR).select { |folder| folder.start_with?('/') }
        INSTALLED + folders.map { |folder| File.join(folder, 'tautline') } + bundled
      end
    end
  end
end
