# frozen_string_literal: true

require 'json'
require 'yaml'

# The content of a `tautline.yaml` that someone else writes, with the owner set. Call it Deferred.
#
# @api private
Puppet::Functions.create_function(:'tautline::config_with_owner') do
  # @param path The file on the node, which need not exist.
  # @param owner The name of the node's catalog.
  # @return The same text, if it has that owner.
  dispatch :config_with_owner do
    param 'String', :path
    param 'String', :owner
    return_type 'Sensitive[String]'
  end

  def config_with_owner(path, owner)
    text = File.exist?(path) ? File.read(path, mode: 'rb:BOM|UTF-8').encode('UTF-8') : ''
    Puppet::Pops::Types::PSensitiveType::Sensitive.new(with_owner(text, owner))
  rescue Psych::Exception
    # The parser's own message may quote a credential.
    raise Puppet::Error, "#{path} is not a YAML hash, so its owner can't be set"
  end

  # One line is added or changed where that works, which keeps comments.
  def with_owner(text, owner)
    old = parse(text)
    return text if old['owner'] == owner

    new = old.merge('owner' => owner)
    edited = "#{text.sub(/^owner:.*\n?/, '').chomp}\nowner: #{owner.to_json}\n".lstrip
    same?(edited, new) ? edited : "#{JSON.pretty_generate(new)}\n"
  end

  def same?(text, settings)
    parse(text) == settings
  rescue Psych::Exception
    false
  end

  def parse(text)
    settings = YAML.safe_load(text, aliases: true) || {}
    settings.is_a?(Hash) ? settings : raise(Psych::Exception)
  end
end
