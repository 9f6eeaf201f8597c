# frozen_string_literal: true

require 'open3'
require 'tempfile'

# Makes and reads the bytes of an ext4 filesystem, without mounting it.
module Ext4
  class << self
    # @param files [Hash{String => String}] contents, by name
    # @param crashed [Boolean] whether it asks the next mount to replay its journal
    def build(files, size:, crashed: false)
      with_disk("\0" * size) do |disk|
        Dir.mktmpdir('ext4') do |folder|
          files.each { |name, content| File.write(File.join(folder, name), content) }
          run('mke2fs', '-q', '-t', 'ext4', '-d', folder, disk)
        end
        run('debugfs', '-w', '-R', 'feature needs_recovery', disk) if crashed
        File.binread(disk)
      end
    end

    # A file's content. It is empty if there is no such file.
    def read(bytes, name)
      with_disk(bytes) { |disk| run('debugfs', '-R', "cat /#{name}", disk) }
    end

    private

    def with_disk(bytes)
      Tempfile.create('ext4') do |file|
        File.binwrite(file.path, bytes)
        yield file.path
      end
    end

    def run(*command)
      stdout, stderr, status = Open3.capture3(*command)
      status.success? ? stdout : raise("#{command.join(' ')}: #{stderr}")
    end
  end
end
