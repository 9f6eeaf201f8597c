# @summary The attributes of the File that installs the executable for this node's architecture.
#
# @api private
#
# @param route Where it comes from.
# @param in_module The executables in the module's `files`.
# @param downloads As the class takes them.
# @return [Hash]
function tautline::executable_source(
  Enum['module', 'url']               $route,
  Array[String]                       $in_module,
  Hash[String[1], Tautline::Download] $downloads,
) >> Hash {
  $hardware = $facts.get('os.hardware', $facts.get('os.architecture', 'x86_64'))
  $architecture = { 'amd64' => 'x86_64', 'arm64' => 'aarch64' }[$hardware].lest || { $hardware }
  $platform = "${facts.get('kernel', 'Linux')}-${architecture}".regsubst(/\ALinux-/, '')

  if $route == 'url' {
    $download = $downloads[$platform].lest || {
      fail("tautline::downloads has no executable for ${platform}, which this node is. It has ${downloads.keys}")
    }
    if '@' in $download['url'] {
      fail("tautline::downloads: Puppet would log a login in the URL for ${platform}. Remove it, or write '@' in a path as %40")
    }
    $source = { 'source' => $download['url'], 'checksum' => 'sha256', 'checksum_value' => $download['sha256'].downcase }
  } elsif "tautline-${platform}" in $in_module {
    $source = { 'source' => "puppet:///modules/tautline/tautline-${platform}" }
  } elsif $in_module.empty or ('tautline' in $in_module and binary_file('tautline/tautline').length > 0) {
    # The user's own build, which the file server may also get from elsewhere. A release has an empty file in its place.
    $source = { 'source' => 'puppet:///modules/tautline/tautline' }
  } else {
    fail(@("END"/L))
      The tautline module has no executable for ${platform}, which this node is. It has ${$in_module - 'tautline'}. \
      Build one with `cargo install --root /usr/local`, and set tautline::manage_install to false
      |- END
  }
  $source
}
