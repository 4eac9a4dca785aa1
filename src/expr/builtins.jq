# The filters of jq 1.7 that jaq lacks, or for which it gives another result.
# A filter here may recurse only through an inner definition, since those are what the limits watch.

# Sets, and joins

def IN(candidates): . as $wanted | any(candidates; . == $wanted);
def IN(source; candidates): [candidates] as $set | any(source; IN($set[]));
def INDEX(rows; key): reduce (rows | {(key | tostring): .}) as $entry ({}; . + $entry);
def INDEX(key): INDEX(.[]; key);
def JOIN($index; rows; key): rows | [., $index[key]];
def JOIN($index; rows; key; combine): JOIN($index; rows; key) | combine;
def JOIN($index; key): [JOIN($index; .[]; key)];

# Paths

def recurse: ..;
def getpath($path):
  if $path | isarray then reduce $path[] as $key (.; .[$key]) else error("Path must be specified as an array") end;
def del(paths): delpaths([path(paths)]);
def pick(paths):
  . as $whole | reduce path(paths) as $path (null; setpath($path; $whole | getpath($path)));
def walk(change):
  def visit: if isobject then map_values(visit) elif isarray then map(visit) end | change;
  visit;
def in(container): . as $key | container | has($key);
def inside(whole): . as $part | whole | contains($part);

def from_entries:
  reduce .[] as $entry ({};
    ($entry | .key // .k // .name // .Name // .K // .Key | tostring) as $key
    | ($entry | if has("value") then .value elif has("v") then .v else .Value end) as $value
    | . + {($key): $value});
def with_entries(change): to_entries | map(change) | from_entries;

# Streams

def last(outputs): reduce outputs as $output (null; $output);
def nth($n; outputs):
  if $n < 0 then error("nth doesn't support negative indices") else first(skip($n; outputs)) end;
def tostream:
  def events($path):
    if (isarray or isobject) and length > 0 then
      keys_unsorted as $keys
      | ($keys[] as $key | .[$key] | events($path + [$key])), [$path + [$keys[-1]]]
    else [$path, .]
    end;
  events([]);
def fromstream(events):
  foreach events as $event ([null, false];
    (if .[1] then null else .[0] end) as $value
    | ($event[0] | length) as $depth
    | if ($event | length) == 2 then [($value | setpath($event[0]; $event[1])), $depth == 0]
      else [$value, $depth == 1]
      end;
    select(.[1]) | .[0]);
def truncate_stream(events):
  . as $levels | null | events | select((.[0] | length) > $levels) | .[0] |= .[$levels:];

# Arrays and strings

def flatten($levels):
  def spread($left): .[] | if isarray and $left > 0 then spread($left - 1) end;
  if $levels < 0 then error("flatten depth must not be negative") else [spread($levels)] end;
def flatten: flatten(infinite);
def _reverse_array: reverse;
def reverse: if . == null then [] else _reverse_array end;
def index($part): indices($part)[0];
def rindex($part): indices($part)[-1];
def _without_prefix($prefix): ltrimstr($prefix);
def ltrimstr($prefix): if isstring and ($prefix | isstring) then _without_prefix($prefix) end;
def _without_suffix($suffix): rtrimstr($suffix);
def rtrimstr($suffix): if isstring and ($suffix | isstring) then _without_suffix($suffix) end;
def transpose: . as $rows | [range(map(length) | max // 0) as $column | $rows | map(.[$column])];
def join($separator): [.[]] | _join($separator);
def split($separator):
  if isstring and ($separator | isstring) then . / $separator
  else error("split takes a string and a separator that is a string")
  end;

# Regular expressions. With one argument, that may be a pattern or [pattern, flags].

def _pattern_and_flags: if isarray then . else [.] end;
def test($pattern; $flags): _regex_test($pattern; $flags);
def match($pattern; $flags): _regex_matches($pattern; $flags);
def capture($pattern; $flags): _regex_named_groups($pattern; $flags);
def test($regex): ($regex | _pattern_and_flags) as [$pattern, $flags] | test($pattern; $flags);
def match($regex): ($regex | _pattern_and_flags) as [$pattern, $flags] | match($pattern; $flags);
def capture($regex): ($regex | _pattern_and_flags) as [$pattern, $flags] | capture($pattern; $flags);
def scan($pattern; $flags):
  match($pattern; $flags + "g") | if .captures == [] then .string else [.captures[].string] end;
def scan($pattern): scan($pattern; null);
def split($pattern; $flags): _regex_gaps($pattern; $flags + "g");
def splits($pattern; $flags): split($pattern; $flags)[];
def splits($pattern): splits($pattern; null);
# There is one result for each output of `replacement`.
def sub($pattern; replacement; $flags):
  _regex_gaps($pattern; $flags) as $gaps
  | [capture($pattern; $flags) | [replacement]] as $texts
  | (range($texts | map(length) | max // 0) as $choice
     | [$gaps[0], (range($texts | length) as $n | "" + $texts[$n][$choice], $gaps[$n + 1])]
     | _join(""))
    // .;
def sub($pattern; replacement): sub($pattern; replacement; null);
def gsub($pattern; replacement; $flags): sub($pattern; replacement; $flags + "g");
def gsub($pattern; replacement): sub($pattern; replacement; "g");

# Formats

def _replace($old; $new): split($old) | join($new);
def _row($format; $separator; quote):
  if isarray | not then error("\($format) takes an array, not \(type)") end
  | map(if isstring then quote
        elif isarray or isobject then error("\($format) cannot have an \(type) in a row")
        end)
  | join($separator);
def @json: tojson;
def @csv: _row("@csv"; ","; "\"" + _replace("\""; "\"\"") + "\"");
def @tsv:
  _row("@tsv"; "\t"; _replace("\\"; "\\\\") | _replace("\t"; "\\t") | _replace("\n"; "\\n") | _replace("\r"; "\\r"));
def @base64d:
  tostring | rtrimstr("=") | rtrimstr("=") | . + ["", "", "==", "="][length % 4] | decode_base64;
def format($name):
  if $name == "text" then @text
  elif $name == "json" then @json
  elif $name == "csv" then @csv
  elif $name == "tsv" then @tsv
  elif $name == "html" then @html
  elif $name == "uri" then @uri
  elif $name == "sh" then @sh
  elif $name == "base64" then @base64
  elif $name == "base64d" then @base64d
  else error("\($name) is not a format")
  end;

# Times

def todateiso8601: strftime("%Y-%m-%dT%H:%M:%SZ");
def todate: todateiso8601;

# Numbers and booleans

def toboolean:
  if isboolean then .
  elif . == "true" or . == "false" then . == "true"
  else error("\(type) (\(tojson)) cannot be parsed as a boolean")
  end;
def nearbyint: rint;
def _significand: significand;
def significand: _significand + 0;
def gamma: lgamma;
def lgamma_r: [lgamma, if . < 0 and . != floor and floor % 2 != 0 then -1 else 1 end];

# An expression is given one record, as a program is under `jq -n`, and comes from no file.

def inputs: empty;
def input_filename: null;
def input_line_number: 0;
def _location: {file: "<top-level>", line: 1};
