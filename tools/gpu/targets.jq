# Sets the rows of `pardev bench` beside PyTorch's, and judges them against the targets.
def rounded: . * 100 | round / 100;
def pad($width): tostring | . + " " * ([$width - length, 1] | max);
def columns: (.[0] | pad(30)) + (.[1:-1] | map(pad(14)) | add) + (.[-1] | tostring);
def ratio($a; $b): if $a and $b then $a / $b else null end;
def named($prefix): map(select(.workload | startswith($prefix)));

map(select(.peer == "pardev")) as $ours
| map(select(.peer == "pytorch")) as $theirs
| any(.simulated) as $is_simulated
# The faster of the two copies, so that a slow one of ours cannot flatter our kernels.
| (named("tensor-copy-") | map(.gb_per_s) | max) as $copy
| [
    (("add", "sum") as $op
     | {name: "\($op), as a share of copy bandwidth", least: 0.85,
        value: ratio($ours | named("tensor-\($op)-")[0].gb_per_s; $copy)}),
    {name: "a training step, in times PyTorch's speed", least: 2,
     value: ratio($theirs | named("train-step")[0].us; $ours | named("train-step")[0].us)}
  ]
| map(.verdict = if $is_simulated or .value == null then "unjudged"
                 elif .value >= .least then "met" else "MISSED" end)
| (group_by(.verdict) | map("\(length) \(.[0].verdict)") | join(", ")) as $score
| [
    (["workload", "us", "GB/s", "PyTorch's us", "speed-up"] | columns),
    ($ours[] | . as $row | ($theirs | map(select(.workload == $row.workload))[0].us) as $peer
     | [.workload, (.us, .gb_per_s, $peer, ratio($peer; .us) | if . then rounded else "-" end)]
     | columns),
    (.[] | if .value == null then "skipped: \(.name), for want of a figure"
           elif $is_simulated then "skipped: \(.name), which a simulated GPU cannot show"
           else "\(.verdict): \(.name) is \(.value * 1000 | floor / 1000); the target is \(.least)"
           end),
    "targets: \($score)\n"
  ] as $lines
# 77 is the status of a stage that was skipped.
| (if any(.verdict == "MISSED") then 1 elif any(.verdict == "met") then 0 else 77 end) as $status
| $lines | join("\n") | halt_error($status)
