# Judges the runs of gpu-check's training stage, each an object with the run's name as its one key.
add
| [
    (["cpus_briefly", "four_briefly", "once", "four", "four_async"] - keys | .[] | "no run \(.)"),
    (to_entries[] | select(.value.replicas_identical | not) | "replicas differ in \(.key)"),
    (to_entries[] | select(.value.loss == null) | "no finite loss in \(.key)"),
    (select((.cpus_briefly.loss // 0) - (.four_briefly.loss // 0) | fabs > 1e-4)
     | "the loss after two steps is not within 1e-4 of the CPUs'"),
    (select(any(.once, .four; .test_accuracy < $accuracy)) | "accuracy is below \($accuracy)"),
    (select(.four.weights_hash != .four_async.weights_hash) | "the modes give different weights"),
    (select(any(.once, .four_async; .warm_allocations > 0)) | "a warm async step allocates")
  ] as $faults
| if $faults != [] then $faults | join("; ") + "\n" | halt_error(1)
  else "accuracy \(.once.test_accuracy) listed once, \(.four.test_accuracy) listed four times"
  end
