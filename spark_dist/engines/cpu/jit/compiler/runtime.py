"""What kernels use of the parts of Numba that are written in C, to make arrays and lists."""

# A record has a count of references, a destructor, the block to free, and the data in that block.
# Numba's own code reads the first and the last. An array's data is aligned to a cache line.
RUNTIME = """
%Record = type {i64, void (i8*)*, i8*, i8*}

declare i8* @malloc(i64)
declare i8* @realloc(i8*, i64)
declare void @free(i8*)

define i8* @NRT_Allocate(i64 %size) {
  %block = call i8* @malloc(i64 %size)
  ret i8* %block
}

define void @NRT_Free(i8* %block) {
  call void @free(i8* %block)
  ret void
}

define i8* @allocate(i64 %size, i64 %mask, void (i8*)* %destructor) noinline {
  %padded = add i64 %size, %mask
  %block = call i8* @malloc(i64 %padded)
  %record = call i8* @malloc(i64 32)
  %no_block = icmp eq i8* %block, null
  %no_record = icmp eq i8* %record, null
  %failed = or i1 %no_block, %no_record
  br i1 %failed, label %fail, label %fill
fail:
  call void @free(i8* %block)
  call void @free(i8* %record)
  ret i8* null
fill:
  %address = ptrtoint i8* %block to i64
  %negated = sub i64 0, %address
  %padding = and i64 %negated, %mask
  %data = getelementptr i8, i8* %block, i64 %padding
  %one = insertvalue %Record undef, i64 1, 0
  %two = insertvalue %Record %one, void (i8*)* %destructor, 1
  %three = insertvalue %Record %two, i8* %block, 2
  %four = insertvalue %Record %three, i8* %data, 3
  %fields = bitcast i8* %record to %Record*
  store %Record %four, %Record* %fields
  ret i8* %record
}

define i8* @NRT_MemInfo_alloc(i64 %size) {
  %record = call i8* @allocate(i64 %size, i64 63, void (i8*)* null)
  ret i8* %record
}

define i8* @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment) {
  %record = call i8* @NRT_MemInfo_alloc(i64 %size)
  ret i8* %record
}

define i8* @NRT_MemInfo_new_varsize_dtor(i64 %size, i8* %function) {
  %destructor = bitcast i8* %function to void (i8*)*
  %record = call i8* @allocate(i64 %size, i64 0, void (i8*)* %destructor)
  ret i8* %record
}

define i8* @NRT_MemInfo_varsize_realloc(i8* %record, i64 %size) noinline {
  %fields = bitcast i8* %record to %Record*
  %block = getelementptr %Record, %Record* %fields, i32 0, i32 2
  %data = getelementptr %Record, %Record* %fields, i32 0, i32 3
  %old = load i8*, i8** %block
  %new = call i8* @realloc(i8* %old, i64 %size)
  store i8* %new, i8** %block
  store i8* %new, i8** %data
  ret i8* %new
}

define void @NRT_MemInfo_call_dtor(i8* %record) noinline {
  %fields = bitcast i8* %record to %Record*
  %all = load %Record, %Record* %fields
  %destructor = extractvalue %Record %all, 1
  %block = extractvalue %Record %all, 2
  %is_plain = icmp eq void (i8*)* %destructor, null
  br i1 %is_plain, label %release, label %destroy
destroy:
  call void %destructor(i8* %block)
  br label %release
release:
  call void @free(i8* %block)
  call void @free(i8* %record)
  ret void
}

; Fills in the strides of a reshaped array. It refuses one that is not in C's order.
define i32 @numba_attempt_nocopy_reshape(
    i64 %axes, i64* %shape, i64* %strides,
    i64 %new_axes, i64* %new_shape, i64* %new_strides, i64 %item, i32 %order) {
  %is_plain = call i1 @walk(i64 %axes, i64* %shape, i64* %strides, i64 %item, i1 false)
  call i1 @walk(i64 %new_axes, i64* %new_shape, i64* %new_strides, i64 %item, i1 true)
  %result = zext i1 %is_plain to i32
  ret i32 %result
}

; From the last axis to the first, compares the strides with those of C's order, or sets them.
define i1 @walk(i64 %axes, i64* %shape, i64* %strides, i64 %step, i1 %sets) {
  %is_done = icmp eq i64 %axes, 0
  br i1 %is_done, label %done, label %visit
done:
  ret i1 true
visit:
  %axis = sub i64 %axes, 1
  %length_at = getelementptr i64, i64* %shape, i64 %axis
  %stride_at = getelementptr i64, i64* %strides, i64 %axis
  %length = load i64, i64* %length_at
  %next = mul i64 %step, %length
  %rest = call i1 @walk(i64 %axis, i64* %shape, i64* %strides, i64 %next, i1 %sets)
  br i1 %sets, label %set, label %compare
set:
  store i64 %step, i64* %stride_at
  ret i1 true
compare:
  %stride = load i64, i64* %stride_at
  %is_equal = icmp eq i64 %stride, %step
  %is_single = icmp eq i64 %length, 1
  %is_empty = icmp eq i64 %next, 0
  %fits = or i1 %is_equal, %is_single
  %all_fit = and i1 %fits, %rest
  %result = or i1 %all_fit, %is_empty
  ret i1 %result
}
"""
