# frozen_string_literal: true

# Checks a command's exit status, and that its output holds each text or pattern, and none of `without`.
RSpec::Matchers.define :exit_with do |status, *fragments|
  chain(:without) { |*unwanted| @unwanted = unwanted }
  match do |result|
    shown = ->(part) { result.output.index(part) }
    result.status == status && fragments.all?(&shown) && @unwanted.to_a.none?(&shown)
  end
  failure_message do |result|
    "expected status #{status} and #{fragments.inspect}#{" without #{@unwanted.inspect}" if @unwanted}, " \
      "but got status #{result.status}:\n#{result.output[0, 4000]}"
  end
end

# A failure, whether or not the run also changed something.
RSpec::Matchers.define :fail_with do |*fragments|
  match { |result| [4, 6].include?(result.status) && fragments.all? { |part| result.output.index(part) } }
  failure_message do |result|
    "expected a failure with #{fragments.inspect}, but got status #{result.status}:\n#{result.output[0, 4000]}"
  end
end

# A Puppet run that changed nothing and had nothing to say. Facter can print harmless errors.
RSpec::Matchers.define :be_quiet do
  match do |result|
    result.status.zero? && result.output.lines.grep_v(/\ANotice: (Compiled|Applied) catalog|\AError: Facter:/).empty?
  end
  failure_message { |result| "expected a quiet run, but got status #{result.status}:\n#{result.output}" }
end

RSpec::Matchers.define_negated_matcher :not_include, :include

# RSpec's `all` passes for an empty list, which is what a command leaves that failed, or a pattern that found nothing.
module AllOfSome
  def failure_message
    @actual == [] ? "expected some to #{matcher.description}, but there are none" : super
  end

  private

  def match(expected, actual)
    super && actual.count.positive?
  end
end
RSpec::Matchers::BuiltIn::All.prepend(AllOfSome)
