# frozen_string_literal: true

require_relative 'ceph'

# Copies of data, on an OSD that stores it as real ones do. It takes up to 36 GiB of disk.
class CephOnDisk < Ceph
  comparison 'ceph move' do
    run('ceph', 'osd', 'pool', 'create', 'other', '8')
    run('rbd', 'pool', 'init', 'other')
    run('rbd', 'create', '--size=16G', 'rbd/db')
    compare_moves('Moving an empty image to another pool')
    run('rbd', 'bench', '--io-type=write', '--io-size=4M', '--io-total=16G', 'rbd/db')
    compare_moves('The same with 16 GiB of data')
  end

  private

  # Each contender moves it to where the other finds it.
  def compare_moves(title)
    by_hand = [%w[prepare other/db rbd/db], %w[execute rbd/db], %w[commit rbd/db]]
    compare(title,
            { 'tautline' => -> { apply({ ceph_rbd_image: { 'other/db' => { moved_from: 'rbd/db' } } }) },
              'rbd migration' => -> { by_hand.map { |step| run('rbd', 'migration', *step) }.inject(:+) } },
            rounds: 3)
  end

  def store
    { 'LAB_CEPH_STORE' => 'bluestore', 'LAB_CEPH_GIB' => '36' }
  end
end
