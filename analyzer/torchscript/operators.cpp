#include "torchscript/operators.h"

#include "support/affixes.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>

namespace ddplint::torchscript::operators {
namespace {

class Names {
public:
  explicit Names(StringRef words) {
    llvm::SmallVector<StringRef> split;
    llvm::SplitString(words, split);
    names_.insert(split.begin(), split.end());
  }
  bool has(StringRef name) const { return names_.contains(name); }

private:
  llvm::StringSet<> names_;
};

} // namespace

bool returnsBooleans(StringRef name) {
  static const Names names(
      "all any eq ne ge gt le lt greater greater_equal less less_equal not_equal isclose isfinite "
      "isin isinf isnan isneginf isposinf isreal logical_and logical_not logical_or logical_xor "
      "signbit");
  return names.has(name);
}

bool returnsIntegers(StringRef name, std::size_t result, std::size_t count) {
  static const Names only(
      "argmax argmin argsort argwhere bucketize count_nonzero hash_tensor linalg_matrix_rank "
      "multinomial nonzero nonzero_numpy nonzero_static searchsorted randint randperm one_hot "
      "tril_indices triu_indices _shape_as_tensor _dim_arange torchvision::nms");
  static const Names after_first(
      "max min median nanmedian mode kthvalue topk sort cummax cummin unique_dim _unique _unique2 "
      "unique_consecutive unique_dim_consecutive embedding_bag _embedding_bag frexp "
      "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d fractional_max_pool2d "
      "fractional_max_pool3d _pack_padded_sequence _pad_packed_sequence linalg_cholesky_ex "
      "linalg_ldl_factor linalg_ldl_factor_ex linalg_inv_ex linalg_solve_ex linalg_lu_factor "
      "linalg_lu_factor_ex torchvision::roi_pool");
  return only.has(name) ||
         (count > 1 && result > 0 && (after_first.has(name) || endsWith(name, "_with_indices")));
}

bool detaches(StringRef name) {
  static const Names names(
      "detach data tensor_data variable_data histc grad choose_qparams_optimized "
      "empty_like full_like ones_like rand_like randn_like zeros_like "
      "new_empty new_empty_strided new_full new_ones new_zeros");
  const bool special =
      startsWith(name, "special_") &&
      (name.contains("bessel") || name.contains("polynomial") || name.contains("airy"));
  return special || names.has(name);
}

bool detachesResult(StringRef name, std::size_t result) {
  static const Names pairs("linalg_lstsq.2 linalg_lstsq.3 linalg_lu.0 log_sigmoid_forward.1 "
                           "rrelu_with_noise_functional.1");
  return detaches(name) || pairs.has(name.str() + "." + std::to_string(result));
}

bool ignores(StringRef name, StringRef argument) {
  static const Names pairs("expand_as.other reshape_as.other view_as.other type_as.other to.other "
                           "hinge_embedding_loss.target rrelu_with_noise_functional.noise "
                           "batch_norm.running_mean batch_norm.running_var "
                           "instance_norm.running_mean instance_norm.running_var");
  return pairs.has((name + "." + argument).str());
}

bool keepsElements(StringRef name) {
  static const Names names(
      "alias clone contiguous cpu cuda data detach expand expand_as flatten permute reshape "
      "reshape_as squeeze t to transpose type_as unflatten unsqueeze view view_as repeat "
      "requires_grad NumToTensor");
  return names.has(name);
}

bool keepsShape(StringRef name) {
  static const Names names(
      "index_add index_copy index_fill index_put index_reduce masked_fill masked_scatter put "
      "scatter scatter_add scatter_reduce softmax log_softmax sigmoid relu gelu silu tanh dropout "
      "clone contiguous detach data to type_as layer_norm zeros_like ones_like rand_like "
      "randn_like empty_like full_like");
  return names.has(name);
}

bool reduces(StringRef name) {
  static const Names names(
      "all amax amin any argmax argmin count_nonzero logsumexp max mean median "
      "min norm prod std sum var linalg_vector_norm");
  return names.has(name) || endsWith(name, "_loss");
}

bool selectsByValue(StringRef name) {
  static const Names names("_unique _unique2 unique_dim unique_consecutive unique_dim_consecutive "
                           "bincount torchvision::nms");
  return names.has(name);
}

bool drawsAtRandom(StringRef name) {
  static const Names names(
      "rand rand_like randn randn_like randint randint_like randperm random uniform normal "
      "bernoulli multinomial poisson exponential geometric cauchy log_normal _standard_gamma "
      "_sample_dirichlet binomial");
  return names.has(name);
}

bool neverNegative(StringRef name) {
  static const Names names(
      "relu square softplus norm linalg_norm linalg_vector_norm std var cdist");
  return names.has(name);
}

} // namespace ddplint::torchscript::operators
