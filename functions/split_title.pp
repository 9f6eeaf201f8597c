# @summary Splits the title of a defined type into `TARGET//`, if it has a target, and the rest.
# @api private
# @param resource_title The title.
# @param target The parameter `target`.
# @return The prefix for the titles of its parts, and its name.
function tautline::split_title(String $resource_title, Optional[String] $target) >> Tuple[Optional[String], String] {
  if $resource_title =~ /\A([\w.-]+\/\/)(.+)\z/ {
    [$1, $2]
  } else {
    [$target.then |String $name| { "${name}//" }, $resource_title]
  }
}
