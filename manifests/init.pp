# @summary Installs the tautline executable, writes its targets, declares resources from Hiera, and checks volumes.
#
# One first run both installs the executable and uses it.
#
# @example In Hiera
#   tautline::targets:
#     prod:
#       kubernetes: { kubeconfig: /etc/kubernetes/admin.conf }
#   tautline::resources:
#     kubernetes_rbd_volume_source:
#       db: { monitors: [ceph-a, ceph-b], image: db, target: prod }
#
# @param manage_install Whether to install the executable.
# @param install_from
#   Where it comes from. Without it, `url` if `downloads` is set, `package` if `package_source` is, and then `module`
#   if the module holds an executable, as its tarball does. Otherwise `package`.
# @param package_name The package to install.
# @param package_ensure Its version, or `installed` or `latest`.
# @param package_source The path of a .deb or an RPM on the node, if no repository has the package.
# @param executable_path Where the module's or a downloaded executable is put. Tautline must be able to find it there.
# @param downloads For each architecture, as `uname -m` names it, the executable's `url` and `sha256`.
# @param targets
#   Servers and their credentials, by name, for `tautline.yaml` in the agent's confdir. Any part may be Sensitive
#   or Deferred. Hiera merges it deeply. Without it the file is left alone, and `{}` empties it.
# @param owner
#   The name of this node's catalog, for `tautline.yaml`, so that it can share a cluster with others. Without
#   `targets`, the file keeps the targets that it has.
# @param resources Resources to declare, as `TYPE => {TITLE => {attributes}}`. Hiera merges it deeply.
# @param check_textfile
#   A file in the folder of node_exporter's textfile collector. With it, a systemd timer runs `tautline check` and
#   replaces the file. Without it, that timer and its file are removed.
# @param check_interval Seconds from the end of one such check to the next.
# @param check_files Files or folders on the node, as `tautline apply` takes them, whose drift the check reports too.
class tautline (
  Boolean                                                    $manage_install  = true,
  Optional[Enum['package', 'module', 'url']]                 $install_from    = undef,
  String[1]                                                  $package_name    = 'tautline',
  String[1]                                                  $package_ensure  = 'installed',
  Optional[Pattern[/\A\//]]                                  $package_source  = undef,
  Pattern[/\A\//]                                            $executable_path = '/usr/local/bin/tautline',
  Optional[Variant[Hash[String[1], Any], Sensitive[Hash]]]   $targets         = undef,
  Hash[String[1], Optional[Hash[String[1], Optional[Hash]]]] $resources       = {},
  Optional[String[1]]                                        $owner           = undef,
  Hash[String[1], Tautline::Download]                        $downloads       = {},
  Optional[Pattern[/\A\/[^[:cntrl:]]+\.prom\z/]]             $check_textfile  = undef,
  Integer[10]                                                $check_interval  = 300,
  Array[Pattern[/\A\/[^[:cntrl:]]*\z/]]                      $check_files     = [],
) {
  # Root, unless Puppet runs as someone else.
  $user = $facts.get('identity.user', 'root')

  if $manage_install {
    $in_module = ['tautline', 'tautline-x86_64', 'tautline-aarch64'].filter |String $file| {
      find_file("${module_name}/${file}")
    }
    $route = $install_from.lest || {
      if !$downloads.empty { 'url' } elsif $package_source or $in_module.empty { 'package' } else { 'module' }
    }
    if $route == 'package' {
      package { $package_name:
        ensure => $package_ensure,
        source => $package_source,
      }
    } else {
      file { $executable_path:
        ensure => file,
        owner  => $user,
        mode   => '0755',
        *      => tautline::executable_source($route, $in_module, $downloads),
      }
    }
  }

  if $targets or $owner {
    $path = "${facts.get('tautline_confdir', $settings::confdir)}/tautline.yaml"
    $content = $targets ? {
      undef   => Deferred('tautline::config_with_owner', [$path, $owner]),
      default => tautline::config($targets, $owner),
    }
    file { $path:
      ensure    => file,
      content   => $content,
      owner     => $user,
      mode      => '0600',
      show_diff => false,
      backup    => false,
    }
  }

  if $check_textfile or $facts['tautline_check_textfile'] {
    $is_own_file = $manage_install and $route != 'package'
    class { 'tautline::check_timer':
      textfile   => $check_textfile,
      interval   => $check_interval,
      files      => $check_files,
      executable => if $is_own_file { [$executable_path] } else { ['/usr/bin/env', 'tautline'] },
    }
    contain tautline::check_timer
  }

  $resources.each |String $type, Optional[Hash] $titles| {
    $titles.lest || { {} }.each |String $name, Optional[Hash] $given| {
      $attributes = $given.lest || { {} }
      $is_own = $type =~ /(?i)\A(::)?(ceph_rbd_|ceph_client|kubernetes_|nomad_|spotinst_|tautline)/
      Resource[$type] { $name:
        * => if $is_own and $attributes['ensure'] == 'absent' { tautline::keep_blanks($attributes) } else { $attributes },
      }
    }
  }
}
