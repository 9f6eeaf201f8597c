# @summary Installs the tautline executable, writes its targets, and declares resources from Hiera.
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
# @param install_from Where it comes from. Without it, `module` if the module holds one, as its tarball does.
# @param package_name The package to install.
# @param package_ensure Its version, or `installed` or `latest`.
# @param package_source The path of a .deb on the node, if no repository has the package.
# @param executable_path Where the module's executable is put. Tautline must be able to find it there.
# @param targets
#   Servers and their credentials, by name, for `tautline.yaml` in the agent's confdir. Any part may be Sensitive
#   or Deferred. Hiera merges it deeply. Without it the file is left alone, and `{}` empties it.
# @param owner
#   The name of this node's catalog, for `tautline.yaml`, so that it can share a cluster with others. Without
#   `targets`, the file keeps the targets that it has.
# @param resources Resources to declare, as `TYPE => {TITLE => {attributes}}`. Hiera merges it deeply.
class tautline (
  Boolean                                                    $manage_install  = true,
  Optional[Enum['package', 'module']]                        $install_from    = undef,
  String[1]                                                  $package_name    = 'tautline',
  String[1]                                                  $package_ensure  = 'installed',
  Optional[Pattern[/\A\//]]                                  $package_source  = undef,
  Pattern[/\A\//]                                            $executable_path = '/usr/local/bin/tautline',
  Optional[Variant[Hash[String[1], Any], Sensitive[Hash]]]   $targets         = undef,
  Hash[String[1], Optional[Hash[String[1], Optional[Hash]]]] $resources       = {},
  Optional[String[1]]                                        $owner           = undef,
) {
  # Root, unless Puppet runs as someone else.
  $user = $facts.get('identity.user', 'root')

  if $manage_install {
    if $install_from == 'module' or (!$install_from and !$package_source and find_file("${module_name}/tautline")) {
      file { $executable_path:
        ensure => file,
        source => "puppet:///modules/${module_name}/tautline",
        owner  => $user,
        mode   => '0755',
      }
    } else {
      package { $package_name:
        ensure => $package_ensure,
        source => $package_source,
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

  $resources.each |String $type, Optional[Hash] $titles| {
    $titles.lest || { {} }.each |String $name, Optional[Hash] $attributes| {
      Resource[$type] { $name:
        * => $attributes.lest || { {} },
      }
    }
  }
}
