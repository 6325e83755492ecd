; RUN: --inline

; CHECK-LABEL: @main
; CHECK-NEXT: br %magnitude_{{.*}}(%x)
; CHECK-NOT: call
; CHECK: launch @task
; CHECK-NOT: {{call|@magnitude}}
; CHECK: func @task
; CHECK-NOT: @magnitude
func @main(%x: f32) {
  %1 = call @magnitude(%x)
  %2 = sub %1, 100
  %3 = call @magnitude(%2)
  launch @task(2)
  return %3
}

func @magnitude(%x: f32) {
  %negative = lt %x, 0
  br_if %negative, %flip, %keep
%flip:
  %flipped = neg %x
  return %flipped
%keep:
  return %x
}

func @task(%task: index, %worker: index) {
  return
}
