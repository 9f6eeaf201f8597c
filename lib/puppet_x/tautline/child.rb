# frozen_string_literal: true

require 'json'
require 'open3'

module PuppetX
  module Tautline
    # The `tautline serve` process of this run. Once it has failed, every call fails the same way.
    class Child
      # Seconds of silence that mean a hang. A busy executable sends a heartbeat every second.
      PATIENCE = 20

      class << self
        # @return [Child] the shared process. A failed one is replaced only once the executable has changed.
        def current
          @current = nil if @current&.failure && @current.stamp != Executable.stamp
          @current ||= new
        end

        # Starts a process apart from the run's, for the length of the block.
        #
        # @yieldparam child [Child]
        # @return [Object] the block's value
        def open
          yield(child = new)
        ensure
          child&.stop
        end

        # @return [void]
        def stop
          @current&.stop
          @current = nil
        end
      end

      # @return [String, nil] why it can't be used
      attr_reader :failure
      attr_reader :stamp

      def initialize
        @stamp = Executable.stamp
        @path = @stamp.first
        @replies = String.new
        @path ? start : @failure = Executable.missing
      rescue SystemCallError => e
        @failure = "#{@path} can't be started: #{e.message}"
      rescue Puppet::Error => e
        @failure ||= e.message
        stop
      end

      # Sends one request of the protocol, and returns its result.
      #
      # @param operation [Symbol]
      # @raise [Puppet::Error]
      def call(operation, **arguments)
        raise Puppet::Error, @failure if @failure

        write("#{JSON.generate(arguments.merge(op: operation), max_nesting: false)}\n")
        while (reply = read)['working']
          reply['progress']&.each { |line| Puppet.notice(line) }
        end
        reply.fetch('result') { raise Puppet::Error, explain(reply['error']) }
      end

      # @param error [Hash] an error as the executable reports it
      # @return [String]
      def explain(error)
        sentences = error.values_at('message', 'hint').compact
        sentences << upgrade_advice if error['kind'] == 'invalid' && @version && @version != VERSION
        sentences.map { |sentence| sentence.chomp('.') }.join('. ')
      end

      # @return [void]
      def stop
        return unless @process

        [@stdin, @stdout, @stderr].each(&:close)
        Process.kill('KILL', @process.pid) unless @process.join(2)
        @process.join
      rescue Errno::ESRCH
        nil
      end

      private

      def start
        environment = { 'TAUTLINE_CONFDIR' => Puppet[:confdir] }
        environment['TAUTLINE_DEBUG'] = 'true' if Puppet::Util::Log.level == :debug
        @stdin, @stdout, @stderr, @process = Open3.popen3(environment, [@path, 'tautline'], 'serve')
        hello = call(:hello, protocol: PROTOCOL)
        abandon('is not the tautline executable') unless hello.is_a?(Hash)
        @version = hello['version']
        unless hello['protocol'] == PROTOCOL
          abandon("speaks protocol #{hello['protocol']}, and the module protocol #{PROTOCOL}. #{upgrade_advice}")
        end
        abandon("is too old for this module. #{upgrade_advice}") unless hello['log']
      end

      def upgrade_advice
        known = @version.is_a?(String) && Gem::Version.correct?(@version)
        older = known && Gem::Version.new(@version) > Gem::Version.new(VERSION) ? 'module' : 'executable'
        "The executable is version #{@version} and the module #{VERSION}: upgrade the #{older}"
      end

      def write(line)
        rest = line.b
        until rest.empty?
          written = @stdin.write_nonblock(rest, exception: false)
          written == :wait_writable ? await([], [@stdin]) : rest = rest.byteslice(written..-1)
        end
      rescue Errno::EPIPE
        died
      end

      def read
        chunk = @replies
        until chunk.include?("\n")
          await([@stdout], [])
          @replies << (chunk = @stdout.readpartial(1 << 16))
        end
        line, _, @replies = @replies.partition("\n")
        reply = JSON.parse(line.force_encoding(Encoding::UTF_8), max_nesting: false)
        reply.is_a?(Hash) && (reply['working'] || reply['error'].is_a?(Hash) || reply.key?('result')) ? reply : garbled
      rescue EOFError
        died
      rescue JSON::ParserError
        garbled
      end

      def await(readers, writers)
        deadline = Process.clock_gettime(Process::CLOCK_MONOTONIC) + PATIENCE
        loop do
          left = deadline - Process.clock_gettime(Process::CLOCK_MONOTONIC)
          ready = left.positive? && IO.select(readers + [@stderr].reject(&:closed?), writers, nil, left)&.flatten
          abandon("gave no sign of life for #{PATIENCE} s, and was stopped") unless ready
          log_stderr if ready.delete(@stderr)
          return unless ready.empty?
        end
      end

      def log_stderr
        text = @stderr.closed? ? nil : @stderr.read_nonblock(1 << 16, exception: false)
        return @stderr.close if text.nil?
        return unless text.is_a?(String)

        lines = text.force_encoding(Encoding::UTF_8).scrub.lines.map(&:strip).reject(&:empty?)
        lines.each { |line| Puppet.debug("tautline: #{line}") }
        @last_words = lines.first(3).join(' ')
      end

      def died
        status = @process.join(2)&.value
        log_stderr
        abandon(["ended unexpectedly (#{status || 'it closed its output'})", @last_words].compact.join(': '))
      end

      def garbled
        abandon("doesn't speak Tautline's protocol")
      end

      def abandon(problem)
        @failure = "#{@path} #{problem}"
        stop
        raise Puppet::Error, @failure
      end
    end
  end
end
