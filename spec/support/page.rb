# frozen_string_literal: true

# A page of the manual, whose examples the specs run.
class Page
  # `names` gives the lab's own for the page's pools, addresses and so on. Only whole words are replaced.
  def initialize(path, names = {})
    words = /(?<![\w-])#{Regexp.union(names.keys.sort_by { |word| -word.size })}(?![\w-])/
    @path = path
    @text = File.read(File.join(Lab::ROOT, path)).gsub(words, names)
  end

  # The first fenced block in this language that holds the text or pattern, without a list's indentation.
  def block(language, text = '')
    blocks = @text.scan(/^( *)```#{language}\n(.*?)^\1```/m).map { |indent, body| body.gsub(/^#{indent}/, '') }
    blocks.find { |body| body.index(text) } || raise("#{@path} has no #{language} block with #{text.inspect}")
  end

  # The words that follow `start` in the first shell command that begins with it.
  def arguments(start)
    command = /^#{start} (.*)/
    block('sh', command)[command, 1].shellsplit
  end

  # Each command of the first console block, as its words and the output that is shown.
  def console
    block('console').scan(/^# (.*)\n((?:[^#\n].*\n|\n)*)/).map { |command, shown| [command.shellsplit, shown] }
  end
end
