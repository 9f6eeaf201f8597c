# @summary An RBD image that is ready for a Nomad job: a static volume of ceph-csi.
#
# The title is the volume's ID, also as `NAMESPACE/ID` or after `TARGET//`. The ID names the image unless that is given.
# Removal deregisters the volume. It leaves the image, unless `manage_image` moves that to Ceph's trash.
#
# @example
#   tautline::nomad_rbd_volume { 'db':
#     plugin_id    => 'ceph',
#     cluster_id   => 'main',
#     pool         => 'nomad',
#     key_from     => 'nomad',
#     capacity     => '10Gi',
#     manage_image => true,
#   }
#
# @param ensure Whether the volume should exist.
# @param plugin_id The ID under which Nomad runs ceph-csi. Needed at creation.
# @param cluster_id The Ceph cluster's ID in ceph-csi's `config.json`, which also has its monitors. Needed unless it is absent.
# @param image The RBD image.
# @param pool The pool that holds it. Needed unless it is absent.
# @param user The Ceph user, without `client.`. It is that of `key_from`, or else `admin`.
# @param key That user's key. This or `key_from` is needed, unless the volume is absent.
# @param key_from The title of a `ceph_client`, whose key is read from Ceph, so that no catalog holds it.
# @param namespace The volume's namespace in Nomad.
# @param capacity The volume's size. Without `manage_image` it can't change.
# @param access_modes How jobs may use the volume, by Nomad's names or by Kubernetes'. The default is `single-node-writer`.
# @param volume_mode Whether jobs get a filesystem or the block device.
# @param fs_type The filesystem on the image.
# @param read_only Whether nothing may write to the image. Jobs then ask for `multi-node-reader-only`.
# @param mount_options Options for mounting the filesystem, in order.
# @param mounter What maps the image on a node.
# @param map_options Options for mapping the image.
# @param image_features The features that the mounter must support.
# @param snapshots The attributes of a `ceph_rbd_snapshot_policy` for the image, with or without `manage_image`. It needs `pool`.
#   `false` removes the policy, and keeps its snapshots.
# @param manage_image Whether to declare the image too, with `capacity` as its size.
# @param rados_namespace With `manage_image` or `snapshots`: the RADOS namespace that `cluster_id` stands for in ceph-csi.
# @param features With `manage_image`: all of the image's features.
# @param metadata With `manage_image`: keys and values to store with the image.
# @param clone_of With `manage_image`: the snapshot that the image starts as a clone of, or an image for its newest snapshot.
# @param clone_generation With `manage_image`: raise it to make the clone anew from `clone_of`. The old image goes to the trash.
# @param flatten With `manage_image`: whether a clone gets its own copy of all its data; `true` by default with `clone_generation`.
# @param moved_from With `manage_image`: the image's former name, as `pool/image` or `pool/namespace/image`. It is moved with
#   its data, and the volume follows.
# @param trash_days With `manage_image`: for how many days a removed image can't be purged from the trash.
# @param restore With `manage_image`: whether to bring back a missing image from the trash, or make a new one.
#   A new one takes `force` too, if the volume exists.
# @param replace Whether the volume may be registered anew when it can't change in place. The image is never replaced.
# @param force Whether it may be replaced or removed while a job names it. With `manage_image`, a removal then also
#   moves the image to the trash in spite of its watchers, snapshots, clones and other volumes.
# @param timeout Seconds to wait for a server to finish a change, and for the plugin.
# @param owner The name of the catalog, if it isn't the node's.
# @param target A target from `tautline.yaml`.
define tautline::nomad_rbd_volume (
  Enum['present', 'absent']                                 $ensure           = 'present',
  Optional[String[1]]                                       $plugin_id        = undef,
  Optional[String[1]]                                       $cluster_id       = undef,
  Optional[String[1]]                                       $image            = undef,
  Optional[String[1]]                                       $pool             = undef,
  Optional[String[1]]                                       $user             = undef,
  Optional[Variant[String[1], Sensitive[String], Deferred]] $key              = undef,
  Optional[String[1]]                                       $key_from         = undef,
  Optional[String[1]]                                       $namespace        = undef,
  Optional[Variant[String[1], Integer[1]]]                  $capacity         = undef,
  Optional[Array[Tautline::Nomad_access_mode, 1]]           $access_modes     = undef,
  Enum['Filesystem', 'Block']                               $volume_mode      = 'Filesystem',
  Optional[String[1]]                                       $fs_type          = undef,
  Boolean                                                   $read_only        = false,
  Array[String[1]]                                          $mount_options    = [],
  Optional[Enum['rbd', 'rbd-nbd']]                          $mounter          = undef,
  Array[String[1]]                                          $map_options      = [],
  Array[String[1], 1]                                       $image_features   = ['layering'],
  Optional[Tautline::Snapshots]                             $snapshots        = undef,
  Boolean                                                   $manage_image     = false,
  Optional[String[1]]                                       $rados_namespace  = undef,
  Optional[Array[String[1]]]                                $features         = undef,
  Optional[Hash[String[1], Scalar]]                         $metadata         = undef,
  Optional[String[1]]                                       $clone_of         = undef,
  Optional[Integer[1]]                                      $clone_generation = undef,
  Optional[Boolean]                                         $flatten          = undef,
  Optional[String[1]]                                       $moved_from       = undef,
  Optional[Integer[0]]                                      $trash_days       = undef,
  Optional[Boolean]                                         $restore          = undef,
  Boolean                                                   $replace          = false,
  Boolean                                                   $force            = false,
  Optional[Integer[0]]                                      $timeout          = undef,
  Optional[String[1]]                                       $target           = undef,
  Optional[String[1]]                                       $owner            = undef,
) {
  $self = "Tautline::Nomad_rbd_volume[${title}]"
  $common = { 'ensure' => $ensure, 'force' => $force, 'timeout' => $timeout, 'target' => $target, 'owner' => $owner }
  [$prefix, $volume_name] = tautline::split_title($title, $target)
  $image_name = $image.lest || { $volume_name.split('/')[-1] }
  $is_present = $ensure == 'present'

  $image_parameters = {
    'rados_namespace'  => if $manage_image or $snapshots == undef { $rados_namespace },
    'features'         => $features,
    'metadata'         => $metadata,
    'clone_of'         => $clone_of,
    'clone_generation' => $clone_generation,
    'flatten'          => $flatten,
    'moved_from'       => $moved_from,
    'trash_days'       => $trash_days,
    'restore'          => $restore,
  }
  tautline::managed_image($self, $manage_image, $pool, $image_name, $image_parameters).each |String $path, Hash $attributes| {
    ceph_rbd_image { "${prefix}${path}":
      size   => $capacity,
      before => if $is_present { Nomad_csi_volume_registration[$title] },
      *      => $attributes + $common,
    }
  }
  tautline::snapshot_policy($self, $snapshots, $pool, $rados_namespace, $image_name).each |String $path, Hash $attributes| {
    ceph_rbd_snapshot_policy { "${prefix}${path}": * => $common + $attributes }
  }

  if $is_present {
    { 'cluster_id' => $cluster_id, 'pool' => $pool, 'key or key_from' => $key or $key_from }.each |String $parameter, Any $value| {
      unless $value { fail("${self}: needs ${parameter}") }
    }
    $nomad_names = {
      'ReadWriteOnce'    => 'single-node-writer',
      'ReadWriteOncePod' => 'single-node-writer',
      'ReadOnlyMany'     => 'multi-node-reader-only',
      'ReadWriteMany'    => 'multi-node-multi-writer',
    }
    # Only this mode has ceph-csi map the image read-only.
    $reader = 'multi-node-reader-only'
    $default_modes = [if $read_only { $reader } else { 'single-node-writer' }]
    $modes = $access_modes.lest || { $default_modes }.map |String $mode| { $nomad_names[$mode].lest || { $mode } }.unique
    if $read_only and $modes != [$reader] {
      fail("${self}: read_only takes the access mode ${reader}, and no other")
    }
    # A read-only device can't replay the journal of a filesystem that wasn't unmounted, such as a snapshot's.
    $skips_journal = $modes == [$reader] and $volume_mode == 'Filesystem' and $fs_type in [undef, 'ext3', 'ext4', 'xfs']
    $flags = if $skips_journal { ($mount_options + ['norecovery']).unique } else { $mount_options }
    $attachment = if $volume_mode == 'Block' { 'block-device' } else { 'file-system' }

    $volume = {
      'external_id'   => $image_name,
      'capacity_min'  => $capacity,
      'capabilities'  => $modes.map |String $mode| { { 'access_mode' => $mode, 'attachment_mode' => $attachment } },
      'mount_options' => { 'fs_type' => $fs_type, 'mount_flags' => $flags }.filter |String $entry, Any $value| { $value != undef },
      'key_from'      => $key_from,
      'secrets'       => {
        'userID'  => $user.lest || { unless $key_from { 'admin' } },
        'userKey' => $key,
      }.filter |String $entry, Any $value| { $value != undef },
      'context'       => {
        'clusterID'     => $cluster_id,
        'pool'          => $pool,
        'staticVolume'  => 'true', # lint:ignore:quoted_booleans
        'imageFeatures' => $image_features.join(','),
        'mounter'       => $mounter,
        # A semicolon comes before the options of another mounter.
        'mapOptions'    => $map_options.join(',').regsubst(',(krbd|nbd):', ';\1:', 'G'),
      }.filter |String $entry, Optional[String] $value| { !$value.empty },
    }
  } else {
    $volume = {}
  }

  nomad_csi_volume_registration { $title:
    plugin_id => $plugin_id,
    namespace => $namespace,
    replace   => $replace,
    *         => $volume + $common,
  }
}
