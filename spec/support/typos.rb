# frozen_string_literal: true

# The slips that people make in YAML, each as a change to one line.
module Typos
  SLIPS = {
    no_space: ->(line) { line.sub(/(.*): /, '\1:') },
    no_spaces: ->(line) { line.gsub(': ', ':') },
    no_colon: ->(line) { line.sub(/(.*):/, '\1') },
    equals_sign: ->(line) { line.sub(/(.*): /, '\1=') },
    semicolon: ->(line) { line.sub(/(.*): /, '\1; ') },
    no_break_space: ->(line) { line.sub(/(.*): /, "\\1:\u00a0") },
    comma: ->(line) { line.sub(/(.*): /, '\1, ') },
    no_key: ->(line) { line.sub(/\w+: (?=MARKER)/, '') },
    misspelt: ->(line) { line.sub(/(\w)(\w):/, '\2\1:') },
    indented: ->(line) { "  #{line}" },
    outdented: ->(line) { line.sub('  ', '') },
    unindented: ->(line) { line.lstrip },
    tab: ->(line) { line.sub('  ', "\t") },
    list_item: ->(line) { line.sub(/\S/) { |first| "- #{first}" } },
    unclosed: ->(line) { line.sub(/[\]}]$/, '') },
    brackets: ->(line) { line.tr('{}[]', '[]{}') },
    open_quote: ->(line) { line.sub('MARKER', '"MARKER') },
    alias: ->(line) { line.sub('MARKER', '*MARKER') },
    tag: ->(line) { line.sub('MARKER', '!MARKER') },
    braces: ->(line) { line.sub(/MARKER[\w-]*/) { |value| "{#{value}}" } },
    repeated: ->(line) { line * 2 },
    lost: ->(_) { '' },
  }.freeze

  # Every text that one slip makes of `text`, in the line of a marker or the one before it.
  def self.of(text)
    lines = text.lines
    near = lines.each_index.select { |index| lines[index, 2].join.include?('MARKER') }
    texts = near.product(SLIPS.values).map do |index, slip|
      lines.dup.tap { |copy| copy[index] = slip.call(copy[index]) }.join
    end
    texts.uniq - [text]
  end
end
