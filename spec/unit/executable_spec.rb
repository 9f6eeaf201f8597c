# frozen_string_literal: true

require_relative '../../lib/puppet_x/tautline/executable'

RSpec.describe PuppetX::Tautline::Executable do
  before { stub_const('ENV', {}) }

  {
    %w[Linux aarch64] => 'files/tautline-aarch64. Include the tautline class',
    %w[Linux s390x] => 'built for Linux on x86_64 and aarch64, and this is s390x',
    %w[FreeBSD x86_64] => 'this is FreeBSD-x86_64',
  }.each do |(system, machine), advice|
    it "says what to do without one on #{system} #{machine}" do
      allow(Etc).to receive(:uname).and_return(sysname: system, machine: machine)
      expect(described_class.missing).to include(advice)
    end
  end
end
