# Does to preprocessed CUDA what macros cannot: gives `__shared__` a meaning that depends on
# `extern`, and registers each kernel after its body. Line numbers stay as they were.

function rewrite_shared(text,    declaration, before, after) {
  while (match(text, /(extern[^;{}]*__shared__|__shared__[^;{}]*extern)[^;{}]*\[ *\] *;/)) {
    before = substr(text, 1, RSTART - 1)
    declaration = substr(text, RSTART, RLENGTH)
    after = substr(text, RSTART + RLENGTH)
    sub(/extern/, "", declaration)
    sub(/__shared__/, "", declaration)
    sub(/[A-Za-z_0-9]+ *\[ *\] *;/, "*const &", declaration)
    sub(/\[ *\] *;/, " = sim::dynamic_shared();", declaration)
    text = before declaration after
  }
  gsub(/static +__shared__|__shared__ +static/, "__shared__", text)
  gsub(/__shared__/, "static __attribute__((noinit))", text)
  return text
}

# The first argument of __launch_bounds__, whose tokens are swallowed.
function read_bounds(token) {
  if (token == "(" && bounds_depth++ == 0) return
  if (token == ")" && --bounds_depth == 0) place = place_before_bounds
  else if (token == "," && bounds_depth == 1) has_bound = 1
  else if (!has_bound) bound = bound token
}

function read_head(token) {
  if (token == "(" && head_depth++ == 0 && name == "" && word != "__attribute__") name = word
  else if (token == ")") head_depth--
  else if (token == ";") leave_kernel()
  else if (token == "{" && head_depth == 0) {
    place = "body"
    body_depth = 1
  } else if (token ~ /^[A-Za-z_]/) word = token
}

function leave_kernel() {
  place = name = bound = ""
  is_template = 0
}

# A template has no one symbol by which a driver could find it.
function registration() {
  if (is_template) return ""
  return " static const bool sim_registered_" ++kernels " = sim::add_kernel(" name ", " \
      (bound == "" ? 0 : bound) ");"
}

function translate(token) {
  if (place == "bounds") {
    read_bounds(token)
    return ""
  }
  if (token == "__launch_bounds__") {
    place_before_bounds = place
    place = "bounds"
    bound = ""
    has_bound = 0
    return ""
  }
  if (token == "__global__") {
    place = "head"
    return "__attribute__((visibility(\"default\")))"
  }
  if (place == "head") read_head(token)
  else if (place == "body") {
    if (token == "{") body_depth++
    if (token == "}" && --body_depth == 0) {
      token = token registration()
      leave_kernel()
    }
  } else if (token == "template") is_template = 1
  else if (token == ";" || token == "{" || token == "}") is_template = 0
  return token
}

/^#/ { print; next }
/__shared__/ { $0 = rewrite_shared($0) }
place == "" && !/__global__|__launch_bounds__/ {
  if (/template[^;{}]*$/) is_template = 1
  else if (/[;{}]/) is_template = 0
  print
  next
}
{
  # A macro may put hundreds of kernels on one line, so each match sees only a window of it.
  for (at = 1; at <= length($0); at += size) {
    size = match(substr($0, at, 1024), /^([A-Za-z_0-9]+|"([^"\\]|\\.)*"|'([^'\\]|\\.)')/) ? RLENGTH : 1
    printf "%s", translate(substr($0, at, size))
  }
  print ""
}
