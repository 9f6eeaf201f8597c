# frozen_string_literal: true

# run.rb FOLDER PATTERN: runs the comparisons whose names match, with their files in the folder.

require_relative 'volumes'
require_relative 'objects'
require_relative 'removals'
require_relative 'nomad'
require_relative 'ceph'
require_relative 'ceph_on_disk'
require_relative 'site'
require_relative 'files'

$stdout.sync = true
folder, pattern = ARGV
Lab.comparisons.each { |name, comparison| comparison.call(folder) if name.match?(pattern) }
