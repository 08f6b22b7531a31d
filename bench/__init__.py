"""Compares ddplint's time and memory with what people do without it: python -m bench"""
