#include "bindings/dlpack/tensor.hpp"

#include "abi/support/text.hpp"

namespace ferrule {
namespace {

struct Element {
  DLDataTypeCode code;
  std::uint8_t bits;
  Scalar scalar;
};

/// The common ones first.
constexpr auto elements = std::to_array<Element>({{kDLFloat, 32, Scalar::F32},
                                                  {kDLBfloat, 16, Scalar::BF16},
                                                  {kDLFloat, 16, Scalar::F16},
                                                  {kDLInt, 32, Scalar::I32},
                                                  {kDLInt, 64, Scalar::I64},
                                                  {kDLFloat, 64, Scalar::F64},
                                                  {kDLBool, 8, Scalar::Bool},
                                                  {kDLInt, 8, Scalar::I8},
                                                  {kDLInt, 16, Scalar::I16},
                                                  {kDLUInt, 8, Scalar::U8},
                                                  {kDLUInt, 16, Scalar::U16},
                                                  {kDLUInt, 32, Scalar::U32},
                                                  {kDLUInt, 64, Scalar::U64},
                                                  {kDLFloat8_e4m3fn, 8, Scalar::F8E4M3},
                                                  {kDLFloat8_e5m2, 8, Scalar::F8E5M2}});

Type complex_of(Scalar part) {
  return Type::lay_out(concat("complex", 16 * info(part).size), {{"real", Type::of(part)}, {"imag", Type::of(part)}});
}

} // namespace

const Type& element_of(DLDataType given) {
  for (const Element& element : elements)
    if (element.code == given.code && element.bits == given.bits && given.lanes == 1)
      return scalar_type(element.scalar);
  static const auto& complex = *new std::array{complex_of(Scalar::F32), complex_of(Scalar::F64)};
  for (const Type& type : complex)
    if (given.code == kDLComplex && given.bits == 8 * type.size && given.lanes == 1) return type;
  throw Unusable{concat("holds elements that no contract can name, of DLPack type ", static_cast<int>(given.code),
                        " with ", given.bits * given.lanes, " bits")};
}

Argument to_argument(const DLTensor& tensor) {
  const DLDeviceType kind = tensor.device.device_type;
  const bool is_on_gpu = kind == kDLCUDA || kind == kDLCUDAManaged;
  if (!is_on_gpu && kind != kDLCPU && kind != kDLCUDAHost)
    throw Unusable{
        concat("must be in host memory or on a CUDA device, but is on DLPack device ", static_cast<int>(kind))};
  Argument argument =
      Argument::array(is_on_gpu ? tensor.device.device_id : on_host, address_of(tensor.data) + tensor.byte_offset,
                      element_of(tensor.dtype), {tensor.shape, static_cast<std::size_t>(tensor.ndim)});
  argument.strides = tensor.strides;
  return argument;
}

} // namespace ferrule
