# @summary Where an executable is published, and its checksum from the release's `SHA256SUMS`.
type Tautline::Download = Struct[{ url => Pattern[/\Ahttps?:\/\/./], sha256 => Pattern[/\A\h{64}\z/] }]
