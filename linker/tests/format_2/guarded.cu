// What format 2 added: a guard with hidden parameters, launch limits, costs and a preference. Its arrays are in a
// struct.
struct Rows {
  const float* x;
  const int* ids;
  float* y;
  int width;
};

template <int Threads> __global__ void rows(Rows p) {
  const int row = __nvvm_read_ptx_sreg_ctaid_x();
  for (int column = __nvvm_read_ptx_sreg_tid_x(); column < p.width; column += Threads)
    p.y[row * p.width + column] = p.x[p.ids[row] * p.width + column];
}
